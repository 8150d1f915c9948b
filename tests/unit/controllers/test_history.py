"""What the provider records, read back as `kpssh history` and `kpssh savings` read it."""

from datetime import timedelta

import pytest

from kpssh.api import names
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.pod import Pod
from kpssh.api.power import PowerDevice
from kpssh.api.record import HostRecord
from kpssh.console.reports.history import history
from kpssh.console.reports.prices import Prices
from kpssh.console.reports.savings import Report
from kpssh.kube.client import Kube
from kpssh.lab import manifests
from kpssh.power import drivers, requests
from kpssh.power.drivers.base import Reading
from tests.support.api import Refused, eventually
from tests.support.builders import NOW
from tests.support.memory.power import wait_power
from tests.support.memory.transport import Transport

pytestmark = pytest.mark.usefixtures("long_leases")


def read(cluster, host=None):
    cluster.sleep(3)
    reading = history(Kube(Transport(cluster.api)), names.DEFAULT_NAMESPACE, host, NOW - timedelta(days=1))
    return cluster.loop.run_until_complete(reading)


def causes(cluster, host):
    return [(each["state"], each["cause"]) for each in read(cluster, host)["entries"]]


def savings(cluster, per_kwh=0.5):
    cluster.sleep(3)
    totals = [each for each in cluster.api.all("hostrecords") if each["metadata"]["name"].endswith(".totals")]
    return Report(totals, NOW, cluster.api.now(), Prices(per_kwh)).as_json()


def add_sleeper(cluster, powered, **power):
    (host,) = cluster.add_simulated(cpu=2)
    cluster.patch(SSHHost, host, {"spec": {"power": powered.power(host, **power)}})
    return host


def test_each_change_names_its_pod_window_or_person_and_outlives_the_host(cluster, powered):
    cluster.add_pool()
    host = add_sleeper(cluster, powered)
    wait_power(cluster, "Off", host)
    cluster.add_pod("nightly")
    cluster.wait_running("nightly")
    cluster.delete(Pod, "nightly")
    wait_power(cluster, "Off", host)
    window = {"schedule": "* * * * *", "duration": "1h"}
    cluster.patch(SSHHost, host, {"spec": {"power": {"windows": [window]}}})
    cluster.wait_state(host, "Available")
    cluster.annotate(SSHHost, host, requests.changes(cluster.host(host), "sleep", True, "noisy", "alice"))
    wait_power(cluster, "Off", host)
    cluster.delete(SSHHost, host)
    eventually(lambda: cluster.hosts() == [])

    told = [each for each in causes(cluster, host) if each[0] not in ("Idle", "Halting")]
    told = told[told[0][0] == "Pending" :]
    assert [(state, cause.partition(" lab-")[0]) for state, cause in told] == [
        ("Asleep", "nothing needs it"),
        ("Waking", "for pod default/nightly"),
        ("Joining", "for pod default/nightly"),
        ("Joined", "as Node"),
        ("Leaving", "its Node was empty"),
        ("Asleep", "nothing needs it"),
        ("Waking", "its window `* * * * *` is open, for 1h"),
        ("Asleep", "sleep was requested by alice (noisy)"),
        ("Asleep", "its SSHHost was removed"),
    ]
    before = savings(cluster)
    cluster.sleep(600)
    assert before["powerCycles"] == 3 and savings(cluster)["hoursAsleep"] == before["hoursAsleep"] > 0


def test_a_failed_script_a_dead_host_and_a_blocked_drain_are_faults_with_their_causes(cluster):
    async def refuse_evictions(method, path, body):
        if path.endswith("/eviction"):
            raise Refused(429, "The disruption budget web needs 1 healthy pods")

    cluster.run()
    cluster.add_pool()
    (host,) = cluster.add_simulated(fail={"install": "E: no space left; giving up: now"})
    cluster.add_pod()
    cluster.wait_event("JoinFailed")
    cluster.sleep(3)
    cluster.sim.set(host, fail={})
    cluster.wait_running()
    cluster.sim.set(host, ready=False)
    cluster.sleep(15)
    cluster.sim.set(host, ready=True)
    cluster.sleep(15)
    cluster.sim.set(host, ssh_partitioned=True)
    cluster.sleep(60)
    cluster.sim.set(host, ssh_partitioned=False)
    cluster.sleep(60)
    cluster.api.admit = refuse_evictions
    cluster.delete(NodeClaim, cluster.claims()[0].name)
    cluster.sleep(30)
    faults = {each["reason"]: each["cause"] for each in read(cluster)["entries"] if each["state"] == "Faulty"}
    assert list(faults) == ["JoinFailed", "NodeNotReady", "Unreachable", "EvictionRefused"]
    assert faults["JoinFailed"].endswith("E: no space left; giving up: now")
    assert "budget web" in faults["EvictionRefused"]


def test_a_joined_host_whose_device_is_mistyped_is_faulty(cluster, powered):
    cluster.add_pool()
    host = add_sleeper(cluster, powered)
    cluster.add_pod()
    cluster.wait_running()
    cluster.patch(SSHHost, host, {"spec": {"power": {"deviceRef": {"name": "swich"}}}})
    cluster.sleep(30)
    state, cause = causes(cluster, host)[-1]
    assert (state, cluster.host(host).state) == ("Faulty", "InUse") and "swich" in cause


def test_a_power_cut_is_never_shown_as_joined_or_as_a_sleep_that_kpssh_chose(cluster, powered):
    cluster.add_pool(after="Never")
    joined = add_sleeper(cluster, powered, idleWatts=10, policy="Manual")
    cluster.add_pod()
    cluster.wait_running()
    idle = add_sleeper(cluster, powered, policy="Manual")
    cluster.sleep(60)
    for host in (joined, idle):
        cluster.call(lambda host=host: cluster.sim._simulator.do_act(host, "cut"))
    cluster.sleep(100)
    assert causes(cluster, joined)[-1] == ("Faulty", "it lost power while it was in the cluster")
    assert causes(cluster, idle)[-1] == ("Asleep", "it was found switched off")
    assert savings(cluster)["kWh"] == 0


def test_a_leave_that_keeps_failing_is_one_entry_with_its_output(cluster):
    cluster.run()
    cluster.add_pool()
    (host,) = cluster.add_simulated()
    cluster.add_pod()
    cluster.wait_running()
    cluster.delete(Pod, "pod")
    cluster.wait_state(host, "Available", timeout=120)
    cluster.sim.set(host, fail={"leave": "E: busy"})
    cluster.sim.start_kubelet(host)
    cluster.sleep(120)
    early = causes(cluster, host)
    cluster.sleep(600)
    assert causes(cluster, host) == early and early[-1][1].endswith("E: busy")


def test_no_energy_counts_while_a_sleeper_may_be_running(cluster, powered):
    cluster.add_pool()
    host = add_sleeper(cluster, powered, idleWatts=3600)
    wait_power(cluster, "Off", host)
    cluster.sleep(5)
    cluster.kill(cluster.processes[1])
    for request, seconds in (("wake", 600), ("sleep", 100)):
        cluster.annotate(SSHHost, host, {names.POWER_REQUEST: request})
        cluster.sleep(seconds)
    cluster.start("provider")
    cluster.sleep(5)
    cluster.patch(PowerDevice, "strip", {"spec": {"secretRef": {"name": "absent"}}})
    cluster.sleep(600)
    found = savings(cluster)
    assert 0.05 < found["kWh"] < 0.15 and found["powerCycles"] == 2


def test_one_odd_reading_does_not_set_the_idle_draw(cluster, powered, monkeypatch):
    async def read_meter(_, outlet):
        return Reading(True, watts=watts)

    monkeypatch.setattr(drivers._known()["strip"].load(), "read", read_meter)
    watts, host = 40, add_sleeper(cluster, powered, policy="Manual")
    for watts in (40, 2, 40):
        cluster.sleep(watts * 3 + 30)
    assert cluster.host(host).status.draw.idle_watts == 40


def test_two_names_for_one_machine_do_not_save_twice(cluster):
    cluster.run()
    cluster.add_pool()
    (host,) = cluster.add_simulated()
    cluster.wait_available()
    twin = manifests.manifest(names.API_VERSION, "SSHHost", "twin", spec=cluster.host(host).spec.dump())
    cluster.apply(twin | {"metadata": {"name": "twin", "namespace": names.DEFAULT_NAMESPACE}})
    cluster.sleep(360)
    assert savings(cluster)["vCPUHours"] < 0.11


@pytest.mark.parametrize("leaderless", [0, 900, 3 * 3600])
def test_savings_are_right_across_a_time_with_no_provider(cluster, powered, leaderless):
    cluster.add_pool()
    steady, woken = (add_sleeper(cluster, powered, idleWatts=11, standbyWatts=1) for _ in range(2))
    unknown = add_sleeper(cluster, powered)
    wait_power(cluster, "Off", steady, woken, unknown)
    cluster.patch(PowerDevice, "strip", {"spec": {"pollInterval": "30m"}})
    began = cluster.monotonic()
    cluster.sleep(600)
    cluster.kill(cluster.processes[1])
    cluster.annotate(SSHHost, woken, {names.POWER_REQUEST: "wake"})
    cluster.sleep(leaderless)
    cluster.start("provider")
    cluster.sleep(300)

    found = savings(cluster)
    slept = {steady: cluster.monotonic() - began, woken: 600, unknown: 0}
    kwh = {each["name"]: each["kWh"] for each in found["hosts"]}
    assert kwh == pytest.approx({name: 10 * seconds / 3.6e6 for name, seconds in slept.items()}, rel=0.03)
    assert found["estimatedKWh"] == found["kWh"] and found["money"] == pytest.approx(
        found["kWh"] / 2, rel=1e-4
    )
    (warning,) = found["warnings"]
    assert unknown in warning and [state for state, _ in causes(cluster, steady)].count("Asleep") == 1


def test_cpus_are_priced_by_pool_count_as_money_only_where_paid_and_never_for_a_foreign_node(cluster):
    cluster.api.absent.discard("nodeoverlays")
    cluster.run()
    for name in ("priced", "free"):
        cluster.add_pool(name, node_class={"hostSelector": {"matchLabels": {"in": name}}})
    rule = {"key": names.NODE_POOL, "operator": "In", "values": ["priced"]}
    spec = {"requirements": [rule], "price": "3"}
    cluster.apply(manifests.manifest("karpenter.sh/v1alpha1", "NodeOverlay", "dear", spec=spec))
    (priced,), (free,) = (cluster.add_simulated(labels={"in": name}) for name in ("priced", "free"))
    (foreign,) = cluster.add_simulated(labels={"in": "priced"}, foreign_kubelet="k3s")
    cluster.sleep(360)
    found = {each["name"]: each for each in savings(cluster, None)["hosts"]}
    assert found[priced]["money"] == pytest.approx(0.3, rel=0.02) and found[free]["money"] is None
    assert found[free]["vCPUHours"] == pytest.approx(0.1, rel=0.02) and found[foreign]["vCPUHours"] < 0.001


def test_a_damaged_record_costs_that_history_alone_and_a_quiet_host_is_written_hourly(cluster):
    cluster.run(PROBE_INTERVAL="10m")
    cluster.add_pool()
    hurt, other = cluster.add_simulated(2)
    cluster.wait_available()
    cluster.sleep(5)
    for part in ("states", "totals"):
        cluster.patch(HostRecord, f"{hurt}.{part}", {"spec": {"content": "not even base64"}})
    for found in (read(cluster), savings(cluster)):
        (warning,) = found["warnings"]
        assert hurt in warning and other in str(found)

    written = len(cluster.api.changes)
    cluster.sleep(3700)
    assert sum(plural == "hostrecords" for plural, *_ in cluster.api.changes[written:]) == 2
    cluster.annotate(SSHHost, hurt, {names.MAINTENANCE: "manual: new fan"})
    assert causes(cluster, hurt) == [("Parked", "parked by a person (new fan)")]
    assert savings(cluster)["warnings"] == []


def test_without_the_crd_hosts_still_join_and_a_new_leader_tidies_up_after_a_removed_host(
    cluster, monkeypatch
):
    cluster.api.absent.add("hostrecords")
    provider = cluster.run()["provider"]
    cluster.add_pool()
    cluster.add_simulated()
    cluster.add_pod()
    cluster.wait_running()
    assert cluster.said("hostrecords") == [] and cluster.events("WriteRefused") == []
    cluster.api.absent.discard("hostrecords")
    (gone,) = cluster.add_simulated()
    cluster.sleep(70)
    assert "Joined" in [each["state"] for each in read(cluster)["entries"]]

    cluster.kill(provider)
    cluster.delete(SSHHost, gone)
    shown = savings(cluster)["vCPUHours"]
    provider = cluster.start("provider")
    closed = savings(cluster)["vCPUHours"]
    cluster.sleep(60)
    assert savings(cluster)["vCPUHours"] == closed >= shown
    assert causes(cluster, gone)[-1][1] == "its SSHHost was removed"
    cluster.kill(provider)
    monkeypatch.setattr("kpssh.fleet.history.states_log.KEPT", 10)
    cluster.start("provider")
    eventually(lambda: cluster.get(HostRecord, f"{gone}.states") is None)
