"""The real power controller, executor and machine, on a `Shelf`, with an API server in memory.

The probe's verdict is the real one too. The provider is a few lines: it joins when told, and drains.
"""

import asyncio
import logging
from contextlib import suppress
from datetime import timedelta
from types import SimpleNamespace

from kpssh.api import names, transitions
from kpssh.api.host import HostState, Membership, Wanted
from kpssh.api.power import PowerDevice, PowerStatus
from kpssh.power import drivers, requests
from kpssh.power.controller import Controller
from kpssh.probe import verdict
from tests.support import builders
from tests.support.shelf import Access, Machine, Shelf
from tests.support.virtual import MemoryCaches, MemoryKube, VirtualLoop

HOSTS = "abc"


class _Errors(logging.Handler):
    def __init__(self, errors):
        super().__init__(logging.WARNING)
        self._errors = errors

    def emit(self, record):
        if record.exc_info or "does not settle" in record.getMessage():
            self._errors.append(record.exc_info[1] if record.exc_info else record.getMessage())


class Rig:
    """Host `a` is on outlet 1, `b` on 2 and so on. Then come a router, and an empty outlet."""

    def __init__(self, count=1, table=True, cuts=True, device=None, start=True, bmc=False, **power):
        self.loop = VirtualLoop()
        asyncio.set_event_loop(self.loop)
        self.names = HOSTS[:count]
        machines = [
            Machine(name, f"{name}.test", str(n)) for n, name in enumerate((*self.names, "router"), 1)
        ]
        self.shelf = Shelf(self.loop, machines, table, cuts, bmc)
        self.shelf.on_change = lambda machine: self._others_due()
        self.machines, self.events, self.budgets = self.shelf.machines, [], set()
        self.skew = timedelta()
        self._process, self._others, self._errors = None, None, _Errors(self.loop.errors)
        logging.getLogger("kpssh").addHandler(self._errors)
        drivers._known()["shelf"] = SimpleNamespace(load=self.shelf.driver)
        self.loop.run_until_complete(self._set_up(device or {}, power))
        if start:
            self.start()

    async def _set_up(self, device, power):
        caches = self.caches = MemoryCaches(names.DEFAULT_NAMESPACE)
        assert all((caches.hosts, caches.devices, caches.claims, caches.nodes, caches.leases))
        self.kube = MemoryKube(caches)
        meta = {"name": "switch", "namespace": names.DEFAULT_NAMESPACE, "uid": "switch"}
        spec = {"driver": "shelf", "address": "switch", **device}
        self.kube.put(PowerDevice.model_validate({"metadata": meta, "spec": spec}))
        for name in self.names:
            machine = self.machines[name]
            spec = {
                "deviceRef": {"name": "switch"},
                "outlet": machine.outlet,
                "idleAfter": "1m",
                "bootTimeout": "1m",
            }
            pending = {"state": "Pending", "conditions": []}
            self.kube.put(builders.host(name, address=machine.address, power=spec | power, status=pending))
        self._watch = caches.hosts.on_change(lambda old, new: self._others_due())
        self._watch.__enter__()
        self._claims = caches.claims.on_change(lambda old, new: self._others_due())
        self._claims.__enter__()

    def close(self):
        self.stop()
        self.loop.close()
        asyncio.set_event_loop(None)
        logging.getLogger("kpssh").removeHandler(self._errors)
        del drivers._known()["shelf"]

    # The power process.

    def wall(self):
        return builders.NOW + timedelta(seconds=self.loop.time() - 1000) + self.skew

    def start(self):
        def record(obj, reason, message):
            self.events.append((obj.name, reason))

        manager = SimpleNamespace(
            kube=self.kube,
            caches=self.caches,
            events=SimpleNamespace(normal=record, warning=record),
            settings=SimpleNamespace(segment=""),
            in_segment=lambda host: True,
            access=lambda: Access(self.shelf),
        )

        async def lead():
            await Controller(manager, self.wall).run()

        self._process = self.loop.create_task(lead())

    def kill(self):
        """As SIGKILL does, it leaves the process no time to tidy up."""
        for task in asyncio.all_tasks(self.loop):
            if task.get_coro().__qualname__ != "sleep":
                task.cancel()
        self._process = None

    def stop(self):
        """As SIGTERM or a lost Lease does."""
        if self._process:
            self._process.cancel()
            self._process = None
        if tasks := asyncio.all_tasks(self.loop):
            self.loop.run_until_complete(asyncio.wait(tasks, timeout=120))

    def crash(self, down=0.1):
        self.kill()
        self.loop.call_later(down, self._restart)

    def _restart(self):
        if any(task.cancelling() for task in asyncio.all_tasks(self.loop)):
            self.loop.call_later(0.1, self._restart)
        elif self._process is None:
            self.start()

    def run(self, seconds):
        self.loop.pass_time(seconds)
        if self.loop.errors:
            error = self.loop.errors[0]
            raise error if isinstance(error, BaseException) else AssertionError(error)
        assert self._process is None or not self._process.done(), self._process.exception()
        return self

    def until(self, condition, most=1800):
        for _ in range(most):
            if condition():
                return self
            self.run(1)
        raise AssertionError(f"not within {most} s: {[self.power(name) for name in self.names]}")

    # Looking.

    def host(self, name="a"):
        return self.caches.hosts.get(name)

    def power(self, name="a"):
        return self.host(name).status.power or PowerStatus()

    def shows(self, name="a"):
        return self.power(name).state, self.power(name).reason

    def log(self, name="a"):
        """What kpssh has done to a machine."""
        return [what for who, what in self.shelf.log if who == name]

    # What people do.

    def annotate(self, changes, name="a"):
        host = self.host(name)
        annotations = {
            key: value for key, value in {**host.annotations, **changes}.items() if value is not None
        }
        self.kube.put(host.but(metadata=host.metadata.but(annotations=annotations)))
        return self

    def ask(self, action, name="a", by_person=True, reason=""):
        self.annotate(requests.changes(self.host(name), action, by_person, reason), name)
        if action == "park" and (ref := self.host(name).status.claim_ref):
            claim = self.caches.claims.get(ref.name)
            self.kube.put(claim.but(metadata=claim.metadata.but(deletion_timestamp=self.wall())))
        return self

    def edit(self, name="a", **power):
        host = self.host(name)
        meta = host.metadata.but(generation=host.metadata.generation + 1)
        self.kube.put(host.but(metadata=meta, spec=host.spec.but(power=host.spec.power.but(**power))))
        return self

    def edit_device(self, **spec):
        device = self.caches.devices.get("switch")
        meta = device.metadata.but(generation=device.metadata.generation + 1)
        self.kube.put(device.but(metadata=meta, spec=device.spec.but(**spec)))
        return self

    def set_status(self, name="a", **changes):
        host = self.host(name)
        if (status := host.status.but(**changes)) != host.status:
            self.kube.put(host.but(status=status))
        return self

    # What the other processes do.

    def want(self, name="a", wanted=True):
        return self.set_status(name, wanted=Wanted(node_pool="pool") if wanted else None)

    def join(self, name="a"):
        host, machine = self.host(name), self.machines[name]
        seen = self.shelf.observation(host.spec.address, 0)
        judged = self.caches.judge(host, seen)
        if (
            transitions.is_claimable(host, self.wall())
            and seen.facts
            and not (judged.conflict or judged.foreign)
        ):
            claim = self.kube.put(builders.claim(host=name))
            status = transitions.claim(host, claim, self.wall())
            machine.kubelet = True
            self.set_status(
                name, **dict(status.but(state=HostState.IN_USE, membership=Membership(profile="p")))
            )
        return self

    def _others_due(self, delay=0.3):
        if self._others is None or self._others.when() > self.loop.time() + delay:
            if self._others:
                self._others.cancel()
            self._others = self.loop.call_later(delay, self._run_others)

    def _run_others(self):
        self._others = None
        for name in self.names if not self.kube.is_down else ():
            with suppress(transitions.Illegal):
                self._drain_and_leave(name)
            self._heartbeat(name)
            self._probe(name)
        self._others_due(30)

    def _drain_and_leave(self, name):
        host, machine = self.host(name), self.machines[name]
        claim = host.status.claim_ref and self.caches.claims.get(host.status.claim_ref.name)
        reached = (
            bool(self.shelf.observation(host.spec.address, 0).facts) and machine.address == host.spec.address
        )
        if (claim and claim.deleting and name not in self.budgets) or (
            not claim and host.status.membership and reached
        ):
            machine.kubelet &= not reached
            leaving = host.but(status=host.status.but(state=HostState.LEAVING))
            self.set_status(name, **dict(transitions.release(leaving, self.wall(), left=reached)))
            if claim:
                self.kube.remove(claim)

    def _heartbeat(self, name):
        host, machine, node = self.host(name), self.machines[name], self.caches.nodes.get(name)
        is_ready = bool(host.status.claim_ref and machine.kubelet and machine.state == "up")
        if is_ready and not node:
            self.kube.put(builders.node(name, providerID=host.static_provider_id))
        elif node and not is_ready:
            self.kube.remove(node)

    def _probe(self, name):
        host, now = self.host(name), self.wall()
        nodes = self.caches.nodes_like(host)
        host = host.but(status=verdict.from_watches(host, nodes, now))
        if not host.parked:
            seen = self.shelf.observation(host.spec.address, 0)
            host = host.but(
                status=verdict.from_observation(host, seen, self.caches.judge(host, seen), nodes, now)
            )
        self.set_status(name, **dict(host.status))
