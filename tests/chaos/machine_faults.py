"""Faults of the machines, their network and their switch. Each returns what mends it, if anything must."""

import threading
import time
from contextlib import suppress

from kpssh.lab.errors import LabError
from tests.chaos.world import FAIL

TIMER = "systemd-run -q --timer-property=AccuracySec=100ms"
REAL_BACKUP = 5


def _once_it_is_up(world, host, then):
    """A machine stays out of reach for as long as it boots."""

    def wait():
        with suppress(LabError):
            while world.is_booting(host):
                time.sleep(0.2)
        then()

    threading.Thread(target=wait, daemon=True).start()


def cut_host(world, rng):
    mended = world.upset(host := rng.choice(world.hosts), "restart")
    world.lab.cut(host)

    def boot():
        # Under the switch's lock, or the host could boot on an outlet that has just been cut.
        with world.rack.switch.state() as state:
            if all(port["on"] for port in state["ports"].values() if port["host"] == host):
                world.lab.boot(host, wait=False)
        _once_it_is_up(world, host, mended)

    return boot


def reboot_host(world, rng):
    cut_host(world, rng)()


def outlet_comes_on(world, rng):
    mended = world.upset(host := rng.choice(world.switched), "restart")
    world.rack.switch.press(host, True)
    _once_it_is_up(world, host, mended)


def partition_host(world, rng):
    mended = world.upset(host := rng.choice(world.hosts), "partition")
    kind = rng.choice(["silent", "ssh_partitioned", "api_partitioned"])

    def switch(on):
        if world.real:
            verb = "replace" if on else "del"
            world.lab.run(["ip", "route", verb, "blackhole", world.lab.machine(host).address])
        else:
            world.cluster.sim.set(host, **{kind: on})

    switch(True)
    return lambda: (switch(False), mended())


def long_partition(world, rng):
    """It can outlast `bootTimeout`."""
    return partition_host(world, rng)


def fail_script(world, rng):
    host, phase = rng.choice(world.hosts), rng.choice(["install", "join", "leave", "leave"])
    if not world.real:
        # A script prints only what it is given. Neither `leave` nor an adopted worker gets the Secret.
        knows = phase != "leave" and host not in world.workers
        stderr = f"made to fail, knowing {world.code if knows else ''}"
        world.cluster.sim.set(host, fail={phase: stderr}, half_fail=rng.random() < 0.5)
        return lambda: world.cluster.sim.set(host, fail={})
    # It mends itself, since the host may be off by then.
    world.try_on(host, f"{TIMER} --on-active=4 rm -f {FAIL}-{phase} && touch {FAIL}-{phase}")
    return None


def step_clock(world, rng):
    """Only a simulated host has a clock of its own."""
    host = rng.choice(world.hosts)
    world.cluster.sim.set(host, clock_skew=rng.choice([-86400 * 400, -3600, 90, 3600]))
    return lambda: world.cluster.sim.set(host, clock_skew=0)


def clone_machine(world, rng):
    """A simulated host reports the serial and the MAC of another."""
    host, other = rng.sample(world.hosts, 2)
    mended = [world.upset(each, "identity") for each in (host, other)]
    world.cluster.sim.set(host, machine=other)
    return lambda: (world.cluster.sim.set(host, machine=None), [each() for each in mended])


def inhibit_shutdown(world, rng):
    """From the moment that a halt has not begun, none may begin until the inhibitor is gone."""
    host, began = rng.choice(world.switched), time.time()
    if world.real:
        inhibit = f"systemd-inhibit --mode=block --what=shutdown --why=backup sleep {REAL_BACKUP}"
        listed = "for _ in 1 2 3 4 5; do sleep 0.1; systemd-inhibit --list | grep -q backup && exit; done"
        if world.try_on(host, f"systemd-run -q --collect {inhibit}; {listed}") and not world.is_halting(host):
            world.upset(host, "inhibitor")(began + REAL_BACKUP)
        return None
    if world.cluster.sim.state(host)["behaviour"]["work"]:
        return None
    world.cluster.sim.set(host, work=["Inhibited"])
    ended = (lambda: None) if world.is_halting(host) else world.upset(host, "inhibitor")
    return lambda: (ended(), world.cluster.sim.set(host, work=[]))


def switch_lies(world, rng):
    world.rack.switch.lie(host := rng.choice(world.switched), rng.choice(["ignores", "garbles"]))
    return lambda: world.rack.switch.lie(host, None)


def switch_is_late(world, rng):
    world.rack.switch.lie(host := rng.choice(world.switched), "delays")
    return lambda: world.rack.switch.lie(host, None)
