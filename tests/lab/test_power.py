"""The hand-off, behind a real snmpd."""

import pytest

from kpssh.api.pod import Pod
from tests.support.api import eventually
from tests.support.power import Rack
from tests.support.processes import FAULTS


@pytest.fixture
def rack(cluster):
    rack = Rack(cluster)
    cluster.add_pool()
    yield rack
    rack.switch.stop()


def was_refused_eviction(cluster, pod):
    lines = cluster.lab.audit_log.read_text().splitlines()
    return any(f"{pod.name}/eviction" in line and '"code":429' in line for line in lines)


@pytest.mark.real
def test_sleep_drains_a_busy_host_first_and_a_budget_holds_the_power_on(cluster, rack):
    (host,) = rack.add_real("host-1")
    rack.run()
    cluster.add_deployment("web", 1)
    cluster.add_budget("web", minAvailable=1)
    cluster.wait_replicas("web", 1, timeout=60)
    (pod,) = cluster.pods("web")

    sleep = rack.command("sleep", host)
    rack.wait("Parking", host, reason="Draining")
    eventually(lambda: was_refused_eviction(cluster, pod), every=0.3)
    assert cluster.get(Pod, pod.name).ready and rack.moves(host) == [] and sleep.poll() is None

    cluster.add_budget("web", minAvailable=0)
    output = rack.finish(sleep)
    assert output.index("draining") < output.index("Halting") < output.index("Off")
    assert rack.moves(host) == ["off"]
    assert (left := cluster.get(Pod, pod.name)) is None or left.terminal
    cluster.wait_clean()
    # The pod's successor is pending, and the request outranks it.
    assert cluster.host(host).state == "Maintenance"

    rack.finish(rack.command("wake", host))
    eventually(lambda: any(each.ready and each.active for each in cluster.pods("web")))


def test_a_warm_spare_is_kept_on_and_replaced_once_a_pod_takes_it(cluster, rack):
    hosts = rack.add_simulated(3)
    cluster.run(("probe", "power"))
    # Other plans are made between a claim and its winning the host.
    cluster.start("slow", "provider", "claimRef", **FAULTS)
    rack.put_to_sleep(*hosts, policy="OnDemand", idleAfter="0s")

    def states():
        return sorted(host.state for host in cluster.hosts())

    cluster.add_pool(after="Never", node_class={"warmSpares": 1})
    eventually(lambda: states() == ["Available", "Maintenance", "Maintenance"])
    (spare,) = (host.name for host in cluster.hosts() if host.status.wanted)
    eventually(lambda: cluster.host(spare).status.wanted.deadline is None)

    cluster.add_pod()
    assert cluster.wait_running() == spare
    eventually(lambda: states() == ["Available", "InUse", "Maintenance"])
    assert sorted(rack.moves(host) for host in hosts) == [["off"], ["off", "on"], ["off", "on"]]

    cluster.add_pool(after="Never", node_class={"warmSpares": 0})
    rack.wait("Off", *(host for host in hosts if host != spare))
