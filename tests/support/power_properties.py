"""Generated mishaps against the real power controller. `make mishaps` runs them.

The oracle knows the shelf and what people have asked for. It does not know how kpssh decides.

It assumes what nobody could do better on. Whatever began under `UNSEEN` seconds ago may have been missed.
Nobody moves a cable, swaps an address or presses a power button on a machine between its halt and its
return. Cables move only where a forwarding table can show it.
"""

import itertools
import logging
import sys
from argparse import ArgumentParser
from contextlib import suppress
from datetime import timedelta

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from kpssh.api.holds import WEBHOOK
from kpssh.api.maintenance import UPDATE_FAILED, Maintenance, MaintenanceFailure
from kpssh.api.values.duration import seconds
from kpssh.power.machine import gate, proof
from kpssh.power.requests import Declined
from kpssh.power.wiring import plug
from tests.support.power_rig import Rig
from tests.support.shelf import RUNS, evidence

UNSEEN = 2.2
HOST = st.sampled_from("ab")
# Either so many seconds pass after a rule, or time runs until a host enters that step.
THEN = st.sampled_from(
    [0, 0, 1, 5, 20, 70, "Parking", "Asking", "Asked", "Cutting", "Forcing", "Off", "Switched"]
)
KINDS = ["LoggedIn", "Inhibited", "PackageManager", "k3s"]
WORK = st.sampled_from(KINDS)
IN_HAND_OFF = ("Asking", "Asked", "Cutting", "Forcing", "Spared", "Switching", "Switched")


class Oracle:
    """Collects violations. An assertion would be taken for a driver's fault, and swallowed."""

    def __init__(self, rig):
        self.rig, self.violations, self.acts = rig, [], 0
        self.silent_since = {}
        self.cycles = {}  # by request, whether a cycle that cut another machine has restored it
        self.found_wrong = set()
        rig.shelf.on_halt, rig.shelf.on_command = self._halt, self._command

    def _require(self, holds, what):
        if not holds:
            rig = self.rig
            self.violations.append(f"{what}: {rig.machines} {[rig.host(name) for name in rig.names]}")

    def _is_old(self, moment):
        return moment is not None and self.rig.loop.time() - moment > UNSEEN

    def _asked(self, host):
        """The request that counts, and whether a person made it."""
        hold = host.holds.request
        return (hold.request, hold.owner != WEBHOOK) if hold else (None, False)

    def _is_free(self, host, machine, what):
        request, by_person = self._asked(host)
        self._require(not self._is_old(machine.foreign), f"{what} with a foreign kubelet")
        if request == "force-sleep":
            return
        for kind, since in machine.work.items():
            is_outranked = kind == "LoggedIn" and by_person
            is_hidden = machine.old_shim and kind != "LoggedIn" and request
            self._require(is_outranked or is_hidden or not self._is_old(since), f"{what} under {kind}")
        self._require(not (machine.kubelet or host.status.claim_ref), f"{what} while joined")

    def _should_sleep(self, host):
        request, _ = self._asked(host)
        if request:
            return request != "wake"
        is_needed = host.status.wanted or host.status.claim_ref
        return host.spec.power.policy == "OnDemand" and not (is_needed or host.holds.blocker)

    def _halt(self, host, machine):
        rig, self.acts = self.rig, self.acts + 1
        host = rig.host(host.name)
        self._require(machine.name == host.name, "halted another machine")
        self._require(self._should_sleep(host), "halted a host that should stay on")
        self._require(not machine.old_shim or self._asked(host)[0], "halted a host whose work it cannot see")
        self._require(not self._is_long_dead(), "halted a host whose outlet cannot be switched")
        self._require(not host.maintenance_failure or self._asked(host)[0], "halted a half updated host")
        self._is_free(host, machine, "halted")
        shown = rig.shelf.table and evidence(rig.shelf, host.spec.power.outlet, machine.identity)
        self._require(machine.old_shim or not shown or shown.agrees, "halted a host on the wrong outlet")

    def _is_long_dead(self):
        return self.rig.shelf.device == "dead" and self.rig.loop.time() - self.dead_since > 15

    def _command(self, outlet, on):
        rig, shelf = self.rig, self.rig.shelf
        host, machine = rig.host(outlet.host), shelf.fed_by(outlet.id)
        (request, _), status = self._asked(host), host.status.power
        if on:
            is_owed = status.purpose
            if (status.request, outlet.id) in self.cycles:
                self.cycles[status.request, outlet.id] = True
            is_parked = host.holds.blocker and host.holds.blocker.by_person and not request
            self._require(
                shelf.live[outlet.id] or is_owed or not is_parked, "woke a host that a person parked"
            )
            return
        self.acts += 1
        self._require(
            outlet.id not in rig.caches.devices.get("switch").spec.protected_outlets, "cut a protected outlet"
        )
        if machine is None or not shelf.live[outlet.id] or not shelf.cuts:
            return
        is_cycle = status.purpose == "Cycle"
        if machine.name != host.name:
            self._require(is_cycle or request == "force-sleep", "cut another machine")
            self._require(
                is_cycle or (host.name, outlet.id) not in self.found_wrong, "cut a wrong outlet again"
            )
            if is_cycle:
                self._require(not self.cycles.setdefault((status.request, outlet.id), False), "cut twice")
        elif machine.state in RUNS and self._is_old(machine.changed if machine.state == "starting" else 0):
            self._cut_while_running(host, machine, request, is_cycle)

    def _cut_while_running(self, host, machine, request, is_cycle):
        power, shelf = host.spec.power, self.rig.shelf
        if shelf.observation(host.spec.address, 0).facts and machine.address == host.spec.address:
            self._is_free(host, machine, "cut")
        if request == "force-sleep" or (power.hard_off and self._should_sleep(host)):
            return
        silent = self.silent_since.get(host.name)
        silence = 0 if silent is None else self.rig.loop.time() - silent
        needed = [seconds(power.recover_after)] if power.recover_after else []
        needed += [seconds(power.boot_timeout)] if is_cycle or request == "wake" else []
        self._require(any(silence >= each - UNSEEN for each in needed), f"cut a host that is {machine.state}")

    def watch(self):
        """After every change of the shelf or of a host."""
        rig, now = self.rig, self.rig.loop.time()
        for name in rig.names:
            host, machine = rig.host(name), rig.shelf.at(rig.host(name).spec.address)
            if machine and machine.state in RUNS[:3]:
                # It may be seen as silent a moment after it has begun to answer.
                rig.loop.call_later(UNSEEN, self._answered, name, now)
            else:
                self.silent_since.setdefault(name, now)
            if (refuted := rig.power(name).refuted) and refuted.outlet.startswith(
                f"{host.spec.power.outlet}@"
            ):
                self.found_wrong.add((name, host.spec.power.outlet))
            else:
                self.found_wrong.discard((name, host.spec.power.outlet))

    def _answered(self, name, moment):
        machine = self.rig.shelf.at(self.rig.host(name).spec.address)
        if self.silent_since.get(name, moment + 1) <= moment:
            del self.silent_since[name]
            if not (machine and machine.state in RUNS[:3]):
                self.silent_since[name] = machine.changed if machine else moment


class Mishaps(RuleBasedStateMachine):
    steps = acts = 0

    @initialize(
        table=st.booleans(),
        cabling=st.sampled_from(["right", "right", "right", "crossed", "router"]),
        cycled=st.sampled_from([True, True, False]),
        old_shim=st.sampled_from([False] * 7 + [True]),
        hard_off=st.sampled_from([False, False, True]),
        recover_after=st.sampled_from([None, None, "1m"]),
        shutdown=st.sampled_from([3, 3, 45]),
    )
    def build(self, table, cabling, cycled, old_shim, hard_off, recover_after, shutdown):
        settings = {"idleAfter": "20s", "haltGrace": "10s", "bootTimeout": "45s", "hardOff": hard_off}
        rig = self.rig = Rig(2, table, recoverAfter=recover_after, **settings)
        self.oracle = Oracle(rig)
        self.needs_help = cabling != "right" or not (table or cycled) or old_shim
        self.has_moved_cables = False
        a, b = rig.machines["a"], rig.machines["b"]
        a.shutdown, b.old_shim = shutdown, old_shim
        if cabling != "right":
            other = b if cabling == "crossed" else rig.machines["router"]
            a.outlet, other.outlet = other.outlet, a.outlet
        others_due = rig.shelf.on_change
        rig.shelf.on_change = lambda machine: (others_due(machine), self.oracle.watch())
        rig.kube.after_write = self._after_write
        self._awaited = self._reached = None
        if cycled and not table:
            rig.ask("cycle").ask("cycle", "b")
            rig.until(lambda: not (rig.host("a").annotations or rig.host("b").annotations))
        rig.edit(policy="OnDemand").edit("b", policy="OnDemand").run(1)

    def _after_write(self):
        self.oracle.watch()
        if self._awaited and any(self.rig.power(name).step == self._awaited for name in "ab"):
            self._awaited = None
            if not self._reached.done():
                self._reached.set_result(None)

    def _run_until(self, step):
        loop = self.rig.loop
        self._awaited, self._reached = step, loop.create_future()
        timer = loop.call_later(60, lambda: self._reached.done() or self._reached.set_result(None))
        self._reached.add_done_callback(lambda _: (timer.cancel(), setattr(self, "_awaited", None)))
        loop.run_until_complete(self._reached)

    def _pass(self, then):
        Mishaps.steps += 1
        rig = self.rig
        self.oracle.watch()
        if isinstance(then, str):
            self._run_until(then)
        rig.run(0 if isinstance(then, str) else then)
        assert self.oracle.violations == []
        for name in "ab":
            host = rig.host(name)
            if proof.is_proved(host, plug(rig.caches.devices.get("switch").spec, host.spec.power.outlet)):
                assert self.has_moved_cables or rig.machines[name].outlet == host.spec.power.outlet, host

    def _is_in_hand_off(self):
        return any(self.rig.power(name).step in IN_HAND_OFF for name in "ab")

    @rule(then=THEN)
    def wait(self, then):
        self._pass(then)

    @rule(down=st.sampled_from([0.1, 5, 40]), then=THEN)
    def crash(self, down, then):
        self.needs_help |= any(self.rig.power(name).purpose == "Cycle" for name in "ab")
        self.rig.crash(down)
        self._pass(then)

    @rule(hours=st.sampled_from([-1, 1, 24]), then=THEN)
    def step_the_clock(self, hours, then):
        self.rig.skew += timedelta(hours=hours)
        self._pass(then)

    @rule(name=HOST, wanted=st.booleans(), then=THEN)
    def demand(self, name, wanted, then):
        if not self.rig.join(name).host(name).status.claim_ref:
            self.rig.want(name, wanted)
        self._pass(then)

    @rule(name=HOST, held=st.booleans(), then=THEN)
    def end_the_work(self, name, held, then):
        rig = self.rig
        (rig.budgets.add if held else rig.budgets.discard)(name)
        if rig.host(name).status.claim_ref and not rig.host(name).holds.blocker:
            rig.ask("park", name).ask("unpark", name)
        rig.want(name, wanted=False)
        self._pass(then)

    @rule(
        name=HOST,
        action=st.sampled_from(["wake", "sleep", "cycle", "force-sleep", "auto", "auto", "park", "unpark"]),
        by_person=st.booleans(),
        then=THEN,
    )
    def ask(self, name, action, by_person, then):
        with suppress(Declined):
            self.rig.ask(action, name, by_person)
        self._pass(then)

    @rule(name=HOST, kind=st.sampled_from([None, None, *KINDS]), then=THEN)
    def use_the_console(self, name, kind, then):
        self._sit_down(name, kind)
        self._pass(then)

    @rule(
        name=HOST,
        kind=WORK,
        latency=st.sampled_from([0.005, 4]),
        delay=st.sampled_from([0, 1, 5, 9]),
        then=THEN,
    )
    def arrive_at_the_last_moment(self, name, kind, latency, delay, then):
        """The host is used and falls idle, and someone comes just as kpssh has decided to halt it."""
        rig = self.rig
        self._sit_down(name, None)
        if rig.power(name).step == "Off":
            rig.want(name).run(25)
        rig.want(name, wanted=False).kube.latency = latency
        self._run_until("Asking")
        rig.run(delay)
        self._sit_down(name, kind)
        self._pass(then)

    @rule(name=HOST, failed=st.booleans(), then=THEN)
    def update(self, name, failed, then):
        rig = self.rig
        if rig.machines[name].state == "up" and not self._is_in_hand_off():
            failure = MaintenanceFailure(reason=UPDATE_FAILED, time=rig.wall()) if failed else None
            rig.set_status(name, maintenance=Maintenance(failure=failure))
        self._pass(then)

    def _sit_down(self, name, kind):
        machine = self.rig.machines[name]
        if kind is None:
            machine.work, machine.foreign = {}, None
        elif machine.state == "up" and kind != "k3s":
            machine.work.setdefault(kind, self.rig.loop.time())
        elif machine.state == "up" and machine.foreign is None and not self.rig.host(name).status.membership:
            machine.foreign = self.rig.loop.time()

    @rule(name=HOST, what=st.sampled_from(["switch on", "switch off", "reboot", "hang"]), then=THEN)
    def touch_the_machine(self, name, what, then):
        shelf, machine = self.rig.shelf, self.rig.machines[name]
        if not self._is_in_hand_off():
            self.needs_help |= what != "switch on"
            if what.startswith("switch"):
                shelf.press(machine.outlet, what == "switch on")
            elif machine.state == "up":
                shelf.become(machine, "firmware" if what == "reboot" else "hung")
        self._pass(then)

    @rule(
        name=HOST,
        trouble=st.sampled_from(
            ["restarts", "halt_fails", "never_boots", "no_sshd", "refuses_key", "unfit", "trips"]
        ),
        has_it=st.booleans(),
        then=THEN,
    )
    def break_the_machine(self, name, trouble, has_it, then):
        self.needs_help |= has_it
        setattr(self.rig.machines[name], trouble, has_it)
        self._pass(then)

    @rule(
        how=st.sampled_from(
            ["honest", "honest", "late", "slow", "deaf", "lying", "dead", "read-only", "forgetful"]
        ),
        then=THEN,
    )
    def upset_the_device(self, how, then):
        self.needs_help |= how in ("lying", "deaf", "dead", "read-only", "forgetful")
        if how != self.rig.shelf.device:
            self.rig.shelf.device, self.oracle.dead_since = how, self.rig.loop.time()
        self._pass(then)

    @rule(how=st.sampled_from(["up", "up", "partitioned", "blind"]), then=THEN)
    def upset_the_network(self, how, then):
        self.needs_help |= how != "up"
        self.rig.shelf.network = how
        self._pass(then)

    @rule(action=st.sampled_from(["auto", "sleep", "force-sleep", "cycle"]), then=THEN)
    def swap_addresses(self, action, then):
        a, b = self.rig.machines["a"], self.rig.machines["b"]
        is_known = all(self.rig.host(name).status.identity for name in "ab")
        if is_known and not self._is_in_hand_off():
            self.needs_help = True
            a.address, b.address = b.address, a.address
            self.rig.ask(action)
        self._pass(then)

    @rule(other=st.sampled_from(["b", "router"]), then=THEN)
    def cross_cables(self, other, then):
        shelf, pair = self.rig.shelf, (self.rig.machines["a"], self.rig.machines[other])
        if shelf.table and not self.rig.machines["b"].old_shim and not self._is_in_hand_off():
            self.needs_help = self.has_moved_cables = True
            pair[0].outlet, pair[1].outlet = pair[1].outlet, pair[0].outlet
            for machine in pair:
                shelf.become(machine, "firmware" if shelf.live[machine.outlet] else "off")
        self._pass(then)

    @rule(
        name=HOST,
        change=st.sampled_from(
            [
                *({"policy": each} for each in ("Manual", "OnDemand", "OnDemand")),
                *({"outlet": each} for each in ("1", "2", "3", "4")),
                *({"hard_off": each} for each in (True, False)),
                {"idle_watts": 3.0},
            ]
        ),
        then=THEN,
    )
    def edit(self, name, change, then):
        self.needs_help |= "outlet" in change
        self.rig.edit(name, **change)
        self._pass(then)

    @rule(outlets=st.sampled_from([(), (), ("1",), ("3",)]), then=THEN)
    def protect(self, outlets, then):
        self.needs_help |= bool(outlets)
        self.rig.edit_device(protected_outlets=outlets)
        self._pass(then)

    def teardown(self):
        if not hasattr(self, "rig"):
            return
        try:
            if sys.exc_info()[0] is None:
                self._everyone_gets_there()
        finally:
            Mishaps.acts += self.oracle.acts
            self.rig.close()

    def _everyone_gets_there(self):
        """The troubles end. After grave ones a person also mends the settings, and runs `cycle`."""
        rig, shelf = self.rig, self.rig.shelf
        shelf.device, shelf.network = "honest", "up"
        rig.budgets.clear()
        rig.edit_device(protected_outlets=())
        for name in "ab":
            machine = rig.machines[name]
            machine.work, machine.foreign = {}, None
            for trouble in (
                "restarts",
                "halt_fails",
                "never_boots",
                "no_sshd",
                "refuses_key",
                "unfit",
                "trips",
            ):
                setattr(machine, trouble, False)
            rig.ask("auto", name).ask("park", name).ask("unpark", name).want(name, wanted=False)
            while rig.host(name).holds.blocker:
                rig.ask("unpark", name)
            rig.edit(name, policy="OnDemand").set_status(name, maintenance=None)
        if self.needs_help:
            self._mend()
        sleepers = [name for name in "ab" if not rig.machines[name].old_shim]
        rig.until(
            lambda: all(
                rig.machines[name].state == "off" and rig.shows(name)[0] == "Off" for name in sleepers
            )
        )
        rig.want("a").want("b").until(lambda: all(rig.host(name).state == "Available" for name in "ab"))
        assert self.oracle.violations == []

    def _mend(self):
        rig = self.rig
        self.has_moved_cables = True
        for name in "ab":
            rig.edit(name, policy="Manual")
        rig.run(150)
        for name in "ab":
            machine = rig.machines[name]
            machine.address = f"{name}.test"
            rig.edit(name, outlet=machine.outlet)
            if machine.state == "firmware":
                rig.shelf.become(machine, "firmware")
        self.oracle.watch()
        for name in "ab":
            # One that was under way may end before it has proved anything.
            for _ in range(2):
                rig.run(40).ask("cycle", name).until(lambda name=name: not rig.host(name).annotations)
            rig.edit(name, policy="OnDemand")


def explore(examples, first_seed, shrink=False):
    phases = [Phase.generate, Phase.shrink] if shrink else [Phase.generate]
    limits = settings(
        max_examples=examples,
        stateful_step_count=50,
        deadline=None,
        database=None,
        phases=phases,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(first_seed)(lambda: Mishaps()), settings=limits)


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0, help="the first of as many as it takes")
    parser.add_argument(
        "--without", choices=[check.__name__ for check in gate.CHECKS], help="remove this check"
    )
    args = parser.parse_args()
    logging.getLogger("kpssh").propagate = False
    gate.CHECKS = tuple(check for check in gate.CHECKS if check.__name__ != args.without)
    for number in itertools.count(args.seed):
        explore(50, number, shrink=not args.without)
        print(f"seed {number}: {Mishaps.steps} steps and {Mishaps.acts} halts and cuts so far", flush=True)
        if Mishaps.steps >= args.steps:
            return


if __name__ == "__main__":
    main()
