"""The calm after a storm. Every host is needed, then none is, then the workers are released.

Nothing may be left behind.
"""

import signal
from collections import Counter
from contextlib import suppress

from kpssh.api import names
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.api.values.backoff import LONGEST_PAUSE
from tests.chaos.storm import APPS
from tests.chaos.world import RELEASED
from tests.support.api import Refused, eventually

JOINED, MISTAKEN = "joined with no record", "first seen as another machine"
UNREGISTERED = "its adopted Node was deleted"


def _needs_a_person(world, host, helped):
    """The cases in which kpssh may not go on by itself. No back-off is one of them."""
    status, power = host.status, host.status.power
    ready = status.condition("Ready")
    if ready and ready.reason == "ForeignKubelet" and world.join_was_forgotten(host.name):
        return JOINED
    if status.stranger and status.stranger.serial == f"sim-{host.name}":
        return MISTAKEN
    if power and power.reason == "WrongOutlet" and status.holds("Ready") and (host.name, MISTAKEN) in helped:
        return "refuted as that other machine"
    if power and "attempts kpssh waits for a new request" in (power.message or ""):
        return "failed three times"
    is_stuck = power and (power.step in ("Running", "Found") or power.reason == "Unproved")
    if is_stuck and world.halt_was_forgotten(host.name):
        return "halted with no record or proof"
    if host.name in world.workers and not world.cluster.get(Node, host.name):
        return UNREGISTERED
    return None


def _follow_advice(world, host, cause):
    if cause == UNREGISTERED:
        if host in world.switched:
            world.rack.switch.press(host, True)
        world.register_again(host)
    elif cause == JOINED:
        world.disable_kubelet(host)
    elif cause == MISTAKEN:
        world.cluster.patch(SSHHost, host, {"status": {"identity": None}})
    else:
        world.cluster.annotate(SSHHost, host, {names.POWER_REQUEST: "cycle"})


def settle(world):
    """Returns how often a person had to help a host, by cause."""
    cluster, helped = world.cluster, set()
    for process in world.processes:
        assert process.running, f"{process.log} ended by itself"
        process.signal(signal.SIGCONT)
    for app in APPS:
        cluster.add_deployment(app, 0)

    def attend():
        found = {host.name: host for host in cluster.hosts()}
        for name in world.hosts:
            if name not in found:
                world.add_host(name)
            elif RELEASED in found[name].annotations and not found[name].deleting:
                # The storm has deleted its claim or its SSHHost, and its owner adopts it again.
                cluster.annotate(SSHHost, name, {RELEASED: None})
            elif (cause := _needs_a_person(world, found[name], helped)) and (name, cause) not in helped:
                _follow_advice(world, name, cause)
                helped.add((name, cause))
        world.add_what_is_missing()

    def until(check):
        def holds():
            with suppress(Refused):
                attend()
                return check()

        eventually(holds, LONGEST_PAUSE + 120, 1)

    room = sum(int(world.specs[name].get("capacity", {"cpu": 1})["cpu"]) for name in world.hosts)
    cluster.add_deployment("all", room, "900m", terminationGracePeriodSeconds=1)

    def full():
        unused = [
            host.name for host in cluster.hosts() if host.state != "InUse" and host.name != world.foreign
        ]
        running = sum(pod.ready and pod.active for pod in cluster.pods("all"))
        assert running == room, f"{running} of {room} pods run, and these hosts are not in use: {unused}"
        return True

    until(full)
    cluster.add_deployment("all", 0)

    def at_rest():
        left = [each.name for each in (*cluster.claims(), *cluster.tokens(), *cluster.nodes())]
        assert left == sorted([world.foreign, *world.workers]), f"these are left: {left}"
        for host in cluster.hosts():
            asleep = host.state == "Maintenance" and host.status.power and host.status.power.state == "Off"
            restful = asleep if host.name in world.switched else host.state == "Available"
            assert restful or host.name == world.foreign, f"{host.name} is not at rest"
            assert not (host.status.membership or host.status.wanted), host.name
            assert host.metadata.finalizers == (names.RELEASE,) * host.adopted, host.name
        enabled = {name for name, state in cluster.sim.states().items() if state["kubelet_enabled"]}
        assert enabled == world.workers.keys()
        return True

    until(at_rest)
    _release_workers(world)
    return Counter(cause for _, cause in helped)


def _release_workers(world):
    cluster = world.cluster
    for name in world.workers:
        cluster.delete(SSHHost, name)

    def given_back():
        for name in world.workers:
            node = cluster.get(Node, name)
            marks = [
                key for key in (*node.labels, *node.annotations) if "karpenter" in key or "exclude" in key
            ]
            assert node.ready and not (
                marks or node.spec.unschedulable or node.spec.taints or cluster.host(name)
            ), node
        return True

    eventually(given_back, 120, 0.5)
