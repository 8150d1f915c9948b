"""A short storm, and proof that the checker sees each invariant being broken."""

import sys

import pytest

from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.lab import manifests
from tests.chaos.checker import violations
from tests.chaos.evidence import CORDON
from tests.chaos.settling import settle
from tests.chaos.storm import judge, storm
from tests.chaos.world import World
from tests.support.api import eventually

# Runs a phase as no controller would: with nothing written to the API first.
ROGUE = """
import asyncio, sys
from kpssh.ssh import Connections, Login, Phase, Target
address, port, key, phase = sys.argv[1:]
target = Target("host", Login(address, int(port), "kpssh", open(key, "rb").read()))
asyncio.run(Connections().run(target, Phase(phase, "true", {}, 10, "rogue", 7)))
"""


@pytest.fixture
def world(cluster, request):
    world = World(cluster, real=False, **getattr(request, "param", {}))
    with world.history:
        yield world


def test_the_invariants_hold_through_a_storm_and_the_fleet_settles(world):
    storm(world, seed=1, count=80)
    settle(world)
    found, done = judge(world)
    assert found == {}
    assert min(done["join"], done["leave"], done["cut"]) >= 6


@pytest.mark.parametrize("world", [{"replicas": 1}], indirect=True, ids=["one-replica"])
def test_the_checker_names_each_invariant_that_is_broken_on_purpose(cluster, lab, world):
    cluster.add_pod(cpu="1500m")
    joined = cluster.wait_running()
    eventually(lambda: all(cluster.get(Node, name).dormant for name in world.workers))
    for process in world.processes:
        process.kill()
    idle, switched = next(host for host in world.hosts if host != joined), world.switched[0]

    def status(host, **fields):
        return lambda: cluster.patch(SSHHost, host, {"status": fields})

    def cut_running_host():
        world.rack.switch.press(switched, True)
        lab.boot(switched, wait=False)  # the power process may have been killed between a halt and its cut
        eventually(lambda: cluster.sim.state(switched)["up"])
        world.rack.switch.press(switched, False)

    def delete_blindly():
        cluster.apply(manifests.manifest("v1", "Node", "bystander"))
        cluster.request("DELETE", cluster.path(Node, "bystander"), headers={"User-Agent": "kpssh-reaper"})

    def run_unasked(host, phase):
        state = cluster.sim.state(host)
        lab.run(
            [sys.executable, "-c", ROGUE, state["address"], str(state["port"]), lab.site.ssh_key, phase],
            check=True,
        )

    def halt_inhibited_host():
        world.upset(idle, "inhibitor")
        run_unasked(idle, "poweroff")

    def delete_node_with_volume():
        world.upset("bystander", "volume")
        delete_blindly()

    node = cluster.host(joined).status.membership.node_name
    uncordoned = manifests.manifest("v1", "Node", "cordoned")
    uncordoned["metadata"]["annotations"] = {CORDON: "true"}
    unproved = {"state": "Halting", "step": "Asking", "provedBy": None}
    breaches = {
        1: status(joined, claimRef={"name": "second", "uid": "second"}),
        2: status(joined, state="Available"),
        3: lambda: cluster.delete(Node, node, force=True),
        4: lambda: cluster.delete(Node, world.foreign),
        5: cut_running_host,
        6: lambda: run_unasked(idle, "install"),
        7: delete_blindly,
        8: status(idle, lastProbeError=f"login failed with {world.code}"),
        9: halt_inhibited_host,
        10: status(world.switched[1], power=unproved),
        11: lambda: cluster.apply(uncordoned),
        12: delete_node_with_volume,
    }
    assert violations(world.evidence()) == {}
    for number, breach in breaches.items():
        breach()
        eventually(lambda number=number: set(violations(world.evidence())) == set(range(1, number + 1)), 15)

    worker = "worker-0"
    cluster.patch(Node, worker, {"metadata": {"labels": {"own": None}}, "spec": {"unschedulable": None}})
    cluster.sim.start_kubelet(worker)
    eventually(
        lambda: any(
            each.object.ready and "own" not in each.object.labels
            for each in world.history.of(Node)
            if each.object.name == worker
        )
    )
    run_unasked(worker, "leave")
    cluster.request("DELETE", cluster.path(Node, worker), headers={"User-Agent": "kpssh-reaper"})
    eventually(lambda: all(worker in str(violations(world.evidence())[number]) for number in (3, 11, 12)), 15)
