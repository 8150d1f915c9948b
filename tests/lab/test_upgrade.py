"""A running fleet is upgraded from the last release, by the chart and by `kpssh run`."""

import json
import os
import signal
import sys

import pytest

from kpssh.api import names
from kpssh.api.core import Lease, Node
from kpssh.api.pod import Pod
from kpssh.api.power import PowerDevice
from tests.support import earlier, image
from tests.support.api import eventually
from tests.support.chart import CHART, PROCESSES
from tests.support.commands import Commands
from tests.support.power import Rack
from tests.support.processes import children
from tests.support.release import fleet_values

if not earlier.is_in_history():
    pytest.skip("this clone lacks the last release: run `git fetch --unshallow`", allow_module_level=True)

pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]

ASLEEP, JOINED, JOINING, HALTING = HOSTS = ("host-1", "host-2", "host-4", "host-5")


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return earlier.check_out(tmp_path_factory.mktemp("earlier"))


class Fleet:
    """One host in each of four states, and what must become of them."""

    def __init__(self, cluster):
        self.cluster, self.lab, self.rack = cluster, cluster.lab, Rack(cluster)
        cluster.add_real(*HOSTS)  # only so that they are made to leave afterwards
        cluster.delete(PowerDevice, self.rack.device().name)
        self.values = fleet_values(self.lab, self.rack.switch)
        del self.values["pools"]["dropped"]
        slow = self.rack.switch.plug(HALTING) | {"haltGrace": "10m"}
        for name, more in ((JOINING, {}), (HALTING, {"power": slow})):
            self.values["hosts"][name] = {"address": self.lab.machine(name).address, "class": name, **more}

    def add_pod(self, host):
        wanted = {names.INSTANCE_TYPE: self.values["hosts"][host]["class"]}
        self.cluster.add_pod(host, nodeSelector=wanted)

    def get_under_way(self):
        cluster, rack = self.cluster, self.rack
        for host in (JOINING, HALTING):
            cluster.wait_state(host, "Available", timeout=120)
        # A phase waits for this lock, so the join stays half done.
        held = "mkdir -p /run/kpssh && systemd-run -q --unit=held flock /run/kpssh/lock sleep 900"
        self.lab.sh(JOINING, held)
        self.add_pod(JOINED)
        self.add_pod(JOINING)
        rack.ask("sleep", HALTING)
        assert cluster.wait_running(JOINED, 120) == JOINED
        eventually(lambda: cluster.host(JOINED).state == "InUse" and cluster.host(JOINING).status.membership)
        rack.wait("Halting", HALTING)
        eventually(lambda: not self.lab.machine(HALTING).running)
        eventually(lambda: rack.moves(ASLEEP) == ["off", "on", "off"], 120)  # that release rehearses a cut
        rack.wait("Off", ASLEEP)
        self._before, self._moves = self._workload(), rack.moves(ASLEEP)

    def _workload(self):
        pod = self.cluster.request("GET", self.cluster.path(Pod, JOINED))
        node, status = self.cluster.get(Node, pod["spec"]["nodeName"]), self.cluster.host(JOINED).status
        (claim,) = (each for each in self.cluster.claims() if each.host_name == JOINED)
        assert not (claim.deleting or claim.status.holds("Drifted") or node.has_taint(names.DISRUPTED))
        return pod["status"]["containerStatuses"], node.uid, claim.uid, status.epoch

    def finish_what_was_begun(self):
        cluster, rack = self.cluster, self.rack
        self.lab.sh(JOINING, "systemctl stop held")
        assert cluster.wait_running(JOINING, 120) == JOINING
        assert rack.moves(HALTING) == [] and rack.moves(ASLEEP) == self._moves
        assert self._workload() == self._before

    def cycle_the_halted_host(self):
        """As the changelog advises for a host that was caught between its halt and its cut."""
        # After a halt that it did not watch, kpssh waits for both.
        self.rack.set(HALTING, haltGrace="1s", bootTimeout="30s")
        Commands(self.lab).run("host", "cycle", HALTING)
        assert self.rack.moves(HALTING) == ["off", "on"]

    def wake_the_sleeper(self):
        self.add_pod(ASLEEP)
        assert self.cluster.wait_running(ASLEEP, 120) == ASLEEP
        assert self.rack.moves(ASLEEP) == [*self._moves, "on"] and self._workload() == self._before


@pytest.fixture
def fleet(cluster, release):
    yield Fleet(cluster)
    cluster.lab.ssh(JOINING, "systemctl stop held")


def test_the_chart_upgrades_a_fleet_and_then_moves_it_into_one_pod(
    archive, old, release, fleet, cluster, tmp_path
):
    release.add_node("host-3", earlier.add_layer(archive, old, tmp_path / "earlier.tar"))
    release.load(archive)
    release.make_bare()
    release.helm("install", chart=old / "charts/kpssh", fleet=fleet.values, image={"tag": earlier.TAG})
    fleet.get_under_way()
    assert all(host.status.identity is None for host in cluster.hosts()), "the earlier release did not run"

    release.helm("upgrade", image={"tag": image.TAG})
    eventually(lambda: is_rolled_out(release), 120)
    fleet.finish_what_was_begun()
    assert "traceback" not in release.logs().lower()

    release.helm("upgrade", run={"enabled": True})
    (pod,) = release.wait_pods(1)
    eventually(lambda: all(release.leader(role) == pod.name for role in PROCESSES[1:]))
    fleet.wake_the_sleeper()
    cluster.delete(Pod, ASLEEP)
    fleet.rack.wait("Off", ASLEEP, timeout=120)
    families = release.metrics()
    assert (
        sum(sample.value for each in families if each.name == "kpssh_leader" for sample in each.samples) == 5
    )
    assert "traceback" not in release.logs().lower()
    by_run = [
        each for _, each in release.requests() if each["user"].get("username", "").endswith(":kpssh-run")
    ]
    assert by_run and [each["requestURI"] for each in by_run if each["responseStatus"]["code"] == 403] == []


def is_rolled_out(release):
    images = [pod.spec.containers[0].image for pod in release.pods() if pod.ready or pod.deleting]
    return images == [f"{image.REPOSITORY}:{image.TAG}"] * len(PROCESSES)


def test_kpssh_run_upgrades_a_fleet_and_restarts_each_process_alone(old, release, fleet, cluster, lab):
    def apply_fleet(chart):
        values = json.dumps(release.values | {"fleet": fleet.values})
        flags = ("--values=-", "--api-versions=karpenter.sh/v1", "--show-only=templates/fleet.yaml")
        lab.kubectl(
            "apply", "-f", "-", input=release.run("template", "kpssh", chart, *flags, input=values).stdout
        )

    earlier_code = {"PYTHONPATH": str(old), "PYTHONSAFEPATH": "1"}
    release.make_bare()
    lab.run([sys.executable, "-m", "kpssh", "crds", "--karpenter", "--apply"], earlier_code, check=True)
    lab.kubectl("apply", "-f", old / "charts/kpssh/files/bootstrap-rbac.yaml")
    apply_fleet(old / "charts/kpssh")
    running = cluster.start("run", env=earlier_code, launcher=("-m", "kpssh"))
    fleet.get_under_way()
    assert all(host.status.identity is None for host in cluster.hosts()), "the earlier release did not run"

    Commands(lab).run("crds", "--apply")
    assert running.stop() == 0
    running = cluster.start("run", launcher=("-m", "kpssh"))
    apply_fleet(CHART)
    fleet.finish_what_was_begun()
    fleet.cycle_the_halted_host()

    # A killed process is back long before its Lease would have lapsed, as the same holder.
    before, lease = children(running.pid), cluster.get(Lease, "kpssh-power").spec
    os.kill(before["power"], signal.SIGKILL)
    fleet.wake_the_sleeper()
    after = children(running.pid)
    assert [name for name in PROCESSES if after[name] != before[name]] == ["power"]
    assert cluster.get(Lease, "kpssh-power").spec.holder_identity == lease.holder_identity

    # Each serves its own metrics, and none of the others'.
    ports = {line["process"]: line["ports"][0] for line in running.logged("listening")}
    for name, port in ports.items():
        served = lab.run(["curl", "-s", f"http://127.0.0.1:{port}/metrics"]).stdout
        assert ("kpssh_probe_hosts" in served, "karpenter_nodes_created" in served) == (
            name == "probe",
            name == "provider",
        )

    running.kill()
    eventually(lambda: len(running.logged("stopped")) == len(PROCESSES))
