"""Two networks that cannot reach each other, and one cluster."""

import pytest

from kpssh.api import names
from kpssh.api.karpenter import NodeClaim
from kpssh.lab.keys import kubeconfig
from kpssh.lab.site import GATEWAY
from tests.support.api import eventually
from tests.support.cluster import CORE

HOSTS = {"east": "host-1", "west": "host-2"}


@pytest.fixture
def networks(lab):
    """A network namespace for each segment, which reaches the API server and that segment's host alone."""
    holders = {}
    for number, (segment, host) in enumerate(HOSTS.items(), 240):
        holder = holders[segment] = lab.popen(
            ["unshare", "--net", "sh", "-c", "echo; exec sleep 600"], stdout=-1
        )
        holder.stdout.readline()
        script = f"""set -e
            ip link add {segment} type veth peer name eth0 netns {holder.pid}
            ip link set {segment} master br0 up
            nsenter -t {holder.pid} -n sh -ec '
                ip address add {GATEWAY.rpartition(".")[0]}.{number}/32 dev eth0
                ip link set eth0 up; ip link set lo up
                ip route add {GATEWAY} dev eth0; ip route add {lab.machine(host).address} dev eth0'"""
        lab.run(["sh", "-c", script], check=True)
    yield {segment: ("nsenter", "-t", str(holder.pid), "-n") for segment, holder in holders.items()}
    for holder in holders.values():
        holder.kill()
        holder.communicate()


@pytest.mark.real
def test_each_segment_joins_its_own_hosts_and_no_pod_is_answered_twice(networks, cluster, lab, tmp_path):
    (config := tmp_path / "kubeconfig").write_text(kubeconfig(lab.site, "admin", lab.site.endpoint))
    crossing = lab.run([*networks["east"], *lab.machine("host-2").ssh_command("root"), "true"])
    assert "unreachable" in crossing.stderr

    def start(segment, name):
        flags = ("--segment", segment, "--kubeconfig", str(config), "--lease-duration", "4s")
        return cluster.start(name, *flags, prefix=networks[segment])

    processes = {segment: {name: start(segment, name) for name in CORE} for segment in HOSTS}
    cluster.add_pool(after="Never")
    for segment, host in HOSTS.items():
        cluster.add_real(host, labels={names.SEGMENT: segment})
    cluster.wait_available()

    cluster.add_pod("one", "600m")
    first = cluster.wait_running("one")
    assert len(cluster.claims()) == 1
    cluster.add_pod("two", "600m")
    assert {first, cluster.wait_running("two")} == set(HOSTS.values())
    for segment, host in HOSTS.items():
        eventually(lambda host=host: cluster.host(host).status.membership.joined_at)
        assert {line["host"] for line in processes[segment]["provider"].logged("ran a phase")} == {host}

    for process in processes["west"].values():
        process.kill()
    cluster.delete(NodeClaim, cluster.host("host-2").status.claim_ref.name)
    eventually(lambda: len(cluster.nodes()) == len(cluster.claims()) == 1)
    assert cluster.wait_state("host-2", "Unhealthy").status.membership
    assert lab.ssh("host-2", "systemctl is-active kubelet").stdout == "active\n"

    start("west", "reaper")
    eventually(lambda: cluster.host("host-2").status.membership is None)
    assert lab.ssh("host-2", "systemctl is-active kubelet").stdout == "inactive\n"
    start("west", "probe")
    cluster.wait_state("host-2", "Available")
    cluster.add_pod("three", "600m")
    assert cluster.wait_event("FailedScheduling", "three", saying="segment")
    assert len(cluster.claims()) == 1
