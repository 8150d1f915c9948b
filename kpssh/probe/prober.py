"""Keeps the status of this probe's share of the hosts up to date.

It has two queues, so that parking a host or marking a zombie never waits for a probe that is timing out.
"""

import asyncio
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from prometheus_client import Gauge, Histogram

from kpssh.api.conditions import READY
from kpssh.api.core import Node, Secret
from kpssh.api.host import ADOPTION_PENDING, ZOMBIE, HostStatus, SSHHost
from kpssh.api.values.duration import utcnow
from kpssh.fleet.observation import Observation
from kpssh.fleet.runtime.manager import Manager
from kpssh.kube.queue import WorkQueue
from kpssh.kube.writes import update_status
from kpssh.probe import history, shards, verdict
from kpssh.ssh import Unreachable

DURATION = Histogram(
    "kpssh_host_probe_duration_seconds",
    "How long a probe took.",
    ["outcome"],
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
)
for _outcome in ("success", "error"):
    DURATION.labels(_outcome)
SHARE = Gauge("kpssh_probe_hosts", "The hosts that this probe looks after.")

# SSH handshakes cost CPU, and a thousand at once would all time out. A probe frees its slot after a moment
# even if it has not finished, because by then it is only waiting on the network.
SLOTS = 24
SLOT_SECONDS = 0.5
# Faults that soon clear by themselves, so they are probed often. Retrying a failed login invites a ban.
_PASSING = ("Unreachable", "KeyExchangeFailed", "Halting", "ClockSkew", ADOPTION_PENDING)


class Prober:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._caches = manager.caches
        self._members = shards.live_members(manager)
        self._probes = WorkQueue("probe", self._probe)
        self._watches = WorkQueue("host-state", self._follow_watches)
        self._access = manager.access(on_lost=self._probes.add)
        self._slots = asyncio.Semaphore(SLOTS)
        self._share: set[str] = set()
        self._silent: set[str] = set()

    async def run(self) -> None:
        caches = self._caches
        async with self._access, self._probes, self._watches:
            with (
                caches.hosts.on_change(self._host_changed),
                caches.nodes.on_change(self._node_changed),
                caches.secrets.on_change(self._secret_changed),
            ):
                while True:
                    await asyncio.sleep(0.5)
                    if (members := shards.live_members(self._manager)) != self._members:
                        self._members = members
                        for host in caches.hosts:
                            self._host_changed(host, host)

    def _host_changed(self, old: SSHHost | None, new: SSHHost | None) -> None:
        host = new or old
        assert host
        name, had = host.name, host.name in self._share
        mine = (
            new
            and self._manager.in_segment(new)
            and shards.owner(name, self._members) == self._manager.identity
        )
        if mine:
            self._share.add(name)
            self._watches.add(name)
        else:
            self._share.discard(name)
        if bool(mine) != had or (mine and old and new and _calls_for_probe(old, new)):
            self._probes.add(name)
        if _marks(old) != _marks(new):
            # An identity conflict concerns two hosts, and the other host may be in any probe's share.
            for peer in (peer for each in (old, new) if each for peer in self._caches.lookalikes(each)):
                if peer.name in self._share:
                    self._probes.add(peer.name)
        SHARE.set(len(self._share))

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        host = self._mine(node.name) if (node := new or old) else None
        if host and host.spec.adoption and _adoption_terms(old) != _adoption_terms(new):
            self._probes.add(host.name)
        for node in filter(None, (old, new)):
            for host in self._caches.hosts_of(node):
                if host.name in self._share and not host.status.claim_ref:
                    self._watches.add(host.name)

    def _secret_changed(self, old: Secret | None, new: Secret | None) -> None:
        secret = None if old and new and old.data == new.data else new or old
        for host in self._caches.hosts_by_secret[secret.name] if secret else ():
            if host.name in self._share:
                self._probes.add(host.name)

    def _mine(self, name: str) -> SSHHost | None:
        return self._caches.hosts.get(name) if name in self._share else None

    async def _follow_watches(self, name: str) -> None:
        if host := self._mine(name):
            written = await update_status(
                self._manager.kube,
                host,
                lambda now: verdict.from_watches(now, self._caches.nodes_like(now), utcnow()),
            )
            self._announce(host, written)

    async def _probe(self, name: str) -> float | None:
        host = self._mine(name)
        if host is None or host.parked:
            self._silent.discard(name)
            self._access.connections.forget(name)
            return None
        if pause := self._access.pause(host):
            # Requeue instead of waiting: a wait would hold a slot, and editing the host would not end it.
            return pause
        async with self._turn(name):
            # Read the host again, since the wait for a slot can be long.
            if (host := self._mine(name)) is None or host.parked:
                return 0
            seen = await self._take(host)
        taken, now = host, utcnow()

        def decide(current: SSHHost) -> HostStatus | None:
            if verdict.basis(current) != verdict.basis(taken):
                return None
            nodes = self._caches.nodes_like(current, seen.facts.boot_id if seen.facts else None)
            known = current
            if seen.facts and not self._caches.judge(current, seen).conflict:
                known = current.but(status=history.caught_up(current, seen.facts, nodes, now))
            status = verdict.from_observation(known, seen, self._caches.judge(known, seen), nodes, now)
            return verdict.stamped(current, status, now)

        if (host := self._mine(name)) is None or verdict.basis(host) != verdict.basis(taken):
            return 0
        written = await update_status(self._manager.kube, host, decide)
        self._announce(host, written)
        return self._pause(written)

    async def _take(self, host: SSHHost) -> Observation:
        seen = await self._access.observe(host)
        DURATION.labels("error" if seen.error else "success").observe(seen.ended - seen.began)
        (self._silent.add if isinstance(seen.error, Unreachable) else self._silent.discard)(host.name)
        return seen

    @asynccontextmanager
    async def _turn(self, name: str) -> AsyncIterator[None]:
        if name in self._silent:
            yield
            return
        await self._slots.acquire()
        held = True

        def release() -> None:
            nonlocal held
            if held:
                held = False
                self._slots.release()

        timer = asyncio.get_running_loop().call_later(SLOT_SECONDS, release)
        try:
            yield
        finally:
            timer.cancel()
            release()

    def _pause(self, host: SSHHost) -> float:
        now, interval = utcnow(), self._manager.settings.probe_interval * random.uniform(0.9, 1)
        ready = host.status.condition(READY)
        if ready and ready.reason in _PASSING and ready.last_transition_time:
            # A reboot takes seconds, so look often at first, and less as the fault lasts.
            return min(interval, 1 + (now - ready.last_transition_time).total_seconds() / 4)
        if backoff := host.paused(now):
            return min(interval, (backoff.until - now).total_seconds())
        return interval

    def _announce(self, old: SSHHost, new: SSHHost) -> None:
        """Emits one event when a fault begins, and no more while it lasts."""
        events = self._manager.events
        for kind, reason in ((ZOMBIE, "ZombieKubelet"), (verdict.CAPACITY_DRIFT, verdict.CAPACITY_DRIFT)):
            condition = new.status.condition(kind)
            if condition and new.status.holds(kind) and not old.status.holds(kind):
                events.warning(new, reason, condition.message)
        was, ready = old.status.condition(READY), new.status.condition(READY)
        if (
            ready
            and ready.status == "False"
            and ready.reason not in (ZOMBIE, ADOPTION_PENDING)
            and (not was or was.reason != ready.reason)
        ):
            events.warning(new, ready.reason, ready.message)


def _marks(host: SSHHost | None) -> object:
    return host and (host.status.identity, host.status.stranger, host.status.observed_boot_id)


def _adoption_terms(node: Node | None) -> object:
    return node and (node.adopted_as, node.boot_id, node.ready)


def _calls_for_probe(old: SSHHost, new: SSHHost) -> bool:
    """Whether a change to the host needs a new probe. The probe's own writes and a claim's steps do not."""
    was, now = old.status, new.status
    return (
        old.metadata.generation != new.metadata.generation
        or old.parked != new.parked
        or (was.power and was.power.state) != (now.power and now.power.state)
        or (bool(was.host_key_fingerprint) and not now.host_key_fingerprint)
        or (was.identity is not None and now.identity is None)
        or was.holds(ZOMBIE) != now.holds(ZOMBIE)
        or (was.backoff != now.backoff and not now.claim_ref)
        or (
            was.state != now.state
            and (was.claim_ref is not None or was.state in ("Leaving", "Maintenance"))
            and not now.claim_ref
        )
    )
