"""Machines, their cables and their switch, on a virtual clock. It models the world, and none of kpssh."""

import asyncio
import itertools
from dataclasses import dataclass, field

from kpssh.api.values.identity import Identity
from kpssh.fleet.access import SecretNotFound
from kpssh.fleet.observation import Observation, Presence
from kpssh.power.drivers.base import AccessDenied, DeviceUnreachable, Driver, Reading, UnknownOutlet
from kpssh.power.outlets import Evidence
from kpssh.ssh import AuthFailed, Facts, Kubelet, ScriptFailed, Unreachable, Work

FIRMWARE, STARTING = 8, 4  # seconds of silence, and then of a closed port, in each boot
RUNS = ("starting", "up", "stopping", "hung")
_boots = itertools.count()


def clock():
    return asyncio.get_event_loop().time()


@dataclass
class Machine:
    name: str
    address: str
    outlet: str
    state: str = "up"  # or off, firmware, starting, stopping, halted, hung, suspended
    boot_id: str = field(default_factory=lambda: f"boot-{next(_boots)}")
    booted: float = 0.0
    changed: float = 0.0
    shutdown: float = 3
    work: dict = field(default_factory=dict)  # since when, by kind
    foreign: float | None = None  # since when it runs someone else's kubelet
    kubelet: bool = False
    # What can be wrong with it.
    restarts = halt_fails = never_boots = no_sshd = refuses_key = old_shim = unfit = trips = unarmed = False
    hangs_at_halt = wakes_at_once = False
    missed_wakes = 0
    _timer = None

    @property
    def identity(self):
        return Identity(serial="cloned", mac=f"mac-of-{self.name}")

    @property
    def answers(self):
        return self.state == "up" and not (self.no_sshd or self.refuses_key)


class Shelf:
    """`on_halt` and `on_command` see each act of kpssh's before it takes effect."""

    def __init__(self, loop, machines, table=True, cuts=True, bmc=False):
        self.loop, self.table, self.cuts, self.bmc = loop, table, cuts, bmc
        self.machines = {each.name: each for each in machines}
        self.live = dict.fromkeys(map(str, range(1, len(machines) + 2)), True)
        self.log = []
        self.device = "honest"  # or late, slow, deaf, lying, dead, read-only, forgetful: its table times out
        self.network = "up"  # or partitioned, or blind: kpssh lacks the key
        self.on_halt = self.on_command = self.on_change = lambda *_: None
        self.last_read = {}
        self._pretended, self._busy_until = {}, 0.0

    def fed_by(self, outlet):
        return next((each for each in self.machines.values() if each.outlet == outlet), None)

    def at(self, address):
        return next((each for each in self.machines.values() if each.address == address), None)

    def become(self, machine, state):
        machine.state, machine.changed = state, self.loop.time()
        if machine._timer:
            machine._timer.cancel()
        if state in ("off", "firmware", "halted"):
            machine.work, machine.foreign, machine.kubelet = {}, None, False
        if state == "starting":
            machine.boot_id, machine.booted = f"boot-{next(_boots)}", self.loop.time()
        if self.bmc and state == "halted" and not machine.hangs_at_halt:
            self.live[machine.outlet] = False
        if state == "up" and machine.trips:
            self.loop.call_later(3, lambda: machine.trips and self.press(machine.outlet, False))
        following = {
            "firmware": None if machine.never_boots else (FIRMWARE, "starting"),
            "starting": (STARTING, "up"),
            "stopping": (machine.shutdown, "firmware" if machine.restarts else "halted"),
        }.get(state)
        machine._timer = following and self.loop.call_later(following[0], self.become, machine, following[1])
        self.on_change(machine)

    def press(self, outlet, on):
        """The outlet changes, by whatever hand."""
        self._pretended.pop(outlet, None)
        if self.live[outlet] != on:
            self.live[outlet] = on
            if machine := self.fed_by(outlet):
                self.become(machine, "firmware" if on else "off")

    def command(self, outlet, on):
        machine = self.fed_by(outlet)
        if on and machine and machine.state == "suspended" and (self.bmc or not self.cuts):
            machine.missed_wakes -= 1
            if machine.missed_wakes < 0:
                self.log.append((machine.name, "resume"))
                self.become(machine, "up")
        elif not self.cuts:
            if on and machine.state == "halted":
                self.log.append((machine.name, "on"))
                self.become(machine, "firmware")
        elif self.live[outlet] != on:
            state = machine and machine.state
            self.log.append(
                (
                    machine and machine.name,
                    "on" if on else "off" if state == "halted" else f"off while {state}",
                )
            )
            self.press(outlet, on)

    def observation(self, address, began):
        machine, now = self.at(address), self.loop.time()
        if self.network == "blind":
            return Observation(Presence.UNKNOWN, began, now, error=SecretNotFound("the Secret is missing"))
        if self.network == "partitioned" or machine is None or machine.state not in RUNS[:3]:
            return Observation(Presence.SILENT, began, now, error=Unreachable("no answer"))
        if machine.state != "up" or machine.no_sshd:
            return Observation(Presence.PORT_CLOSED, began, now, error=Unreachable("refused"))
        if machine.refuses_key:
            return Observation(Presence.LOGIN_FAILED, began, now, error=AuthFailed("it refused the key"))
        units = ["k3s"] * (machine.foreign is not None) + ["kubelet"] * machine.kubelet
        kinds = [kind for kind in machine.work if kind == "LoggedIn" or not machine.old_shim]
        news = {} if machine.old_shim else {"identity": machine.identity, "uptime": now - machine.booted}
        facts = Facts(
            *(4, 2**33, "arm64", "SHA256:cloned", tuple(Kubelet(unit, True, True) for unit in units)),
            boot_id=machine.boot_id,
            memory_cgroup=not machine.unfit,
            work=tuple(Work(kind, f"alice is at work ({kind})") for kind in kinds),
            unarmed=(machine.outlet,) * machine.unarmed,
            **news,
        )
        return Observation(Presence.LOGGED_IN, began, now, facts)

    def driver(self):
        return type("Switch", (_Switch,), {"shelf": self, "cuts": self.cuts, "reports_machine": self.bmc})


class _Switch(Driver):
    shelf: Shelf

    async def _reach(self, outlet):
        shelf = self.shelf
        await asyncio.sleep(2.5 if shelf.device == "slow" else 0.01)
        if shelf.device == "dead" or shelf.network == "partitioned":
            await asyncio.sleep(self.timeout / 2)
            raise DeviceUnreachable("no answer")
        if outlet.id not in shelf.live:
            raise UnknownOutlet("no such outlet")

    async def read(self, outlet):
        await self._reach(outlet)
        return Reading(
            self.shelf._pretended.get(outlet.id, self.shelf.live[outlet.id]) if self.cuts else None
        )

    async def switch(self, outlet, on):
        shelf = self.shelf
        shelf.on_command(outlet, on)
        await self._reach(outlet)
        if shelf.device == "read-only":
            raise AccessDenied("this login may only read")
        if shelf.device == "lying":
            shelf._pretended[outlet.id] = on
        elif shelf.device != "deaf":
            # It obeys in the order in which it was told.
            due = shelf.loop.time() + (25 if shelf.device == "late" else 0)
            if due <= shelf.loop.time() >= shelf._busy_until:
                shelf._pretended.pop(outlet.id, None)
                shelf.command(outlet.id, on)
            else:
                shelf._busy_until = max(due, shelf._busy_until + 0.001)
                shelf.loop.call_at(shelf._busy_until, shelf.command, outlet.id, on)

    async def identify(self, outlet, facts):
        await self._reach(outlet)
        if self.shelf.device == "forgetful":
            raise DeviceUnreachable("the table does not come")
        return (self.shelf.table and evidence(self.shelf, outlet.id, facts.identity)) or None


def evidence(shelf, outlet, identity):
    """What a forwarding table shows. It lists the machines that are sending frames."""
    listed = {each.identity.mac: each.outlet for each in shelf.machines.values() if each.state in RUNS[:3]}
    if identity is None or (identity.mac not in listed and outlet not in listed.values()):
        return None
    agrees = listed.get(identity.mac) == outlet
    return Evidence(agrees, "ForwardingTable", "" if agrees else f"its MAC is not on port {outlet}")


class Access:
    """Stands for `kpssh.fleet.access.Access`, and for its connections."""

    def __init__(self, shelf):
        self._shelf, self.connections = shelf, self
        self._kept = {}

    async def observe(self, host):
        began = clock()
        is_silent = self._shelf.observation(host.spec.address, began).silent
        await asyncio.sleep(2 if is_silent else 0.05)
        seen = self._shelf.observation(host.spec.address, began)
        self._kept[host.name] = (self._shelf.at(host.spec.address), seen.facts and seen.facts.boot_id)
        return seen

    def target(self, host):
        return host

    async def run(self, host, phase):
        assert phase.name in ("poweroff", "suspend")
        machine = self._shelf.at(host.spec.address)
        # The connection of the last observation is used, and it does not outlive a boot or an address.
        if not self._shelf.observation(host.spec.address, 0).facts or self._kept.get(host.name) != (
            machine,
            machine.boot_id,
        ):
            raise Unreachable("the connection dropped")
        self._shelf.on_halt(host, machine)
        if machine.halt_fails:
            raise ScriptFailed("poweroff failed")
        act = "halt" if phase.name == "poweroff" else "suspend"
        self._shelf.log.append((machine.name, f"{act} while joined" if machine.kubelet else act))
        if not machine.wakes_at_once:
            self._shelf.become(machine, "stopping" if act == "halt" else "suspended")
        await asyncio.sleep(0.05)

    def forget(self, name):
        pass

    async def close(self):
        pass
