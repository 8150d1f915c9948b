"""Maintenance rounds, on sleeping, idle and busy hosts together."""

import asyncssh
import pytest

from kpssh.api import names
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.power import PowerDevice
from kpssh.api.profile import SSHJoinProfile
from kpssh.api.values.duration import utcnow
from kpssh.console.doctor import upkeep
from kpssh.fleet.history.states import trouble_of
from kpssh.lab.manifests import PROFILE
from kpssh.planner.state.snapshot import Snapshot
from kpssh.power import requests
from kpssh.ssh.signatures import sign
from tests.support.api import eventually
from tests.support.memory.power import wait_power
from tests.support.pausing import pause, resume
from tests.support.workers import add_worker, wait_in_service


def now(cluster):
    return cluster.call(utcnow)


def schedule(cluster, node_class="lab", duration="1h", **more):
    """A daily window that opens with the next minute."""
    cluster.sleep(61 - now(cluster).second)
    window = {"schedule": f"{now(cluster):%M %H} * * *", "duration": duration, **more}
    cluster.patch(SSHNodeClass, node_class, {"spec": {"maintenance": window}})


def snapshot_of(cluster):
    kinds = {"hosts": SSHHost, "classes": SSHNodeClass, "profiles": SSHJoinProfile, "nodes": Node}
    return Snapshot(cluster.api.now(), **{field: cluster.list(model) for field, model in kinds.items()})


def ask(cluster, *hosts):
    for host in hosts:
        cluster.annotate(SSHHost, host, {names.MAINTAIN_REQUEST: now(cluster).isoformat()})


def maintained(cluster):
    return [h.name for h in cluster.hosts() if h.status.maintenance and h.status.maintenance.last_time]


def wait_maintained(cluster, *hosts, timeout=900):
    eventually(lambda: maintained(cluster) == sorted(hosts), timeout, 0.5)


def wait_step(cluster, host, step):
    eventually(lambda: (turn := cluster.host(host).turn) and turn.step == step, 300, 0.1)


def wait_failure(cluster, host):
    return eventually(lambda: cluster.host(host).maintenance_failure, 1200, 1)


@pytest.fixture
def sleepers(cluster, powered):
    def add(count, **behaviour):
        hosts = cluster.add_simulated(count, **behaviour)
        for host in hosts:
            cluster.patch(SSHHost, host, {"spec": {"power": powered.power(host, bootTimeout="1m")}})
        wait_power(cluster, "Off", *hosts)
        return hosts

    cluster.add_pool(after="30s")
    return add


def test_each_host_has_its_turn_and_no_pod_is_without_a_place(cluster, sleepers):
    slow = {"update_needs_reboot": True, "delay": {"maintain": 90}, "boot_delay": 20}
    hosts = sleepers(4, **slow)
    cluster.add_deployment("web", 2, cpu="600m")
    cluster.wait_replicas("web", 2, 300)
    hosts += cluster.add_simulated(**slow, cpu=1, spec={"capacity": {"cpu": "200m"}})
    schedule(cluster, parallel=2)
    at_once, unplaced = [], 0
    while len(done := maintained(cluster)) < 5 and len(at_once) < 3000:
        cluster.sleep(1)
        at_once.append((bool(done), sum(bool(host.turn) for host in cluster.hosts())))
        unplaced += sum(pod.ready and pod.active for pod in cluster.pods("web")) < 2
    assert max(at_once) == (True, 2) and (False, 2) not in at_once and unplaced < 10
    for host in hosts:
        phases = cluster.phases(host)
        assert phases.count("maintain") == 1 and phases[phases.index("maintain") + 1] == "reboot"
        assert phases.count("join") - phases.count("leave") in (0, 1)
        assert "join" not in phases[: phases.index("maintain")][-1:]
    cluster.sleep(600)
    assert sum(each["powered"] for each in cluster.sim.states().values()) == 3
    assert all(cluster.phases(host).count("maintain") == 1 for host in hosts)


def test_a_host_whose_pods_have_no_other_place_comes_back_for_them(cluster, sleepers):
    (host,) = sleepers(1, delay={"maintain": 400})
    cluster.add_deployment("web", 1)
    cluster.wait_replicas("web", 1, 300)
    ask(cluster, host)
    wait_maintained(cluster, host)
    cluster.wait_replicas("web", 1)
    assert cluster.phases(host)[-4:] == ["join", "leave", "maintain", "join"]
    assert cluster.events("InsufficientCapacityError") == []


def test_adopted_workers_are_maintained_asleep_or_busy_and_keep_their_nodes(cluster, powered):
    for name in ("busy", "sleeper"):
        add_worker(cluster, name, {"role": name}, update_needs_reboot=True)
    cluster.add_deployment("web", 1, nodeSelector={"role": "busy"})
    cluster.wait_replicas("web", 1)
    powered("busy", asleep=False)
    powered("sleeper")
    uids = {node.uid for node in cluster.nodes()}
    schedule(cluster, names.EXISTING)
    wait_maintained(cluster, "busy", "sleeper")
    wait_in_service(cluster, "busy")
    cluster.wait_replicas("web", 1)
    wait_power(cluster, "Off", "sleeper")
    assert cluster.phases("busy")[:3] == ["leave", "maintain", "reboot"]
    assert uids == {node.uid for node in cluster.nodes()} and cluster.get(Node, "sleeper").spec.unschedulable


def test_a_failure_stops_the_round_keeps_its_host_on_and_is_tried_first_again(cluster, sleepers):
    first, second = sleepers(2, fail={"maintain": "E: /boot is full"})
    schedule(cluster, parallel=5)
    assert "/boot is full" in wait_failure(cluster, first).message
    cluster.sleep(900)
    assert cluster.host(first).state == "Available" and "maintain" not in cluster.phases(second)
    assert f"kpssh host maintain {first}" in trouble_of(cluster.host(first), now(cluster)).fix
    ask(cluster, second)
    cluster.sleep(120)
    assert cluster.phases(first).count("maintain") == 1 and "maintain" not in cluster.phases(second)
    for host in (first, second):
        cluster.sim.set(host, fail={})
    ask(cluster, first)
    wait_maintained(cluster, first, second)
    wait_power(cluster, "Off", first, second)


def test_a_host_that_does_not_return_from_its_reboot_is_not_cut_and_stops_later_rounds(cluster, sleepers):
    first, second = sleepers(2, update_needs_reboot=True, hold=["maintain"])
    ask(cluster, first, second)
    wait_step(cluster, first, "Updating")
    cluster.sim.set(first, never_boots=True, hold=[])
    assert wait_failure(cluster, first).reason == "NotBackFromMaintenance"
    cluster.sim.set(second, hold=[])
    schedule(cluster)
    cluster.sleep(300)
    assert cluster.sim.state(first)["powered"] and maintained(cluster) == []
    cluster.annotate(SSHHost, first, {names.MAINTENANCE: ""})
    wait_maintained(cluster, second)


def test_a_host_that_cannot_be_woken_is_named_and_stops_only_that_round(cluster, sleepers):
    first, second = sleepers(2)
    cluster.sim.set(first, never_boots=True)
    schedule(cluster)
    assert "cannot be woken: it did not answer within 1m" in wait_failure(cluster, first).message
    cluster.sleep(120)
    assert maintained(cluster) == []
    ask(cluster, second)
    wait_maintained(cluster, second)


@pytest.mark.parametrize(
    ("phase", "by_person"), [("maintain", True), ("maintain", False), ("install", False)]
)
def test_a_sleep_waits_for_the_script_even_with_no_provider(cluster, sleepers, phase, by_person):
    (host,) = sleepers(1, hold=[phase], update_needs_reboot=True)
    cluster.patch(SSHHost, host, {"status": {"installedProfile": f"{PROFILE}@0"}})
    cluster.patch(SSHHost, host, {"spec": {"power": {"hardOff": True}}})
    ask(cluster, host)
    eventually(lambda: phase in cluster.phases(host))
    cluster.kill(cluster.processes[1])
    cluster.annotate(SSHHost, host, requests.changes(cluster.host(host), "sleep", by_person))
    cluster.start("provider")
    cluster.sleep(400)
    assert (
        cluster.sim.state(host)["powered"] and f"running `{phase}`" in cluster.host(host).status.power.message
    )
    cluster.sim.set(host, hold=[])
    wait_power(cluster, "Off", host)
    assert cluster.phases(host)[-2:] == [phase, "poweroff"] and maintained(cluster) == []


def test_people_and_budgets_outrank_a_window(cluster, sleepers):
    (busy,) = sleepers(1)
    cluster.add_deployment("web", 1, annotations={names.DO_NOT_DISRUPT: "true"})
    cluster.wait_replicas("web", 1, 300)
    parked, asleep, awake, manual, free = sleepers(5)
    (in_use,) = cluster.add_simulated(logins=1)
    cluster.annotate(SSHHost, parked, {names.MAINTENANCE: ""})
    cluster.annotate(SSHHost, asleep, requests.changes(cluster.host(asleep), "sleep", False))
    cluster.annotate(SSHHost, awake, {names.POWER_REQUEST: "wake"})
    cluster.patch(SSHHost, manual, {"spec": {"power": {"policy": "Manual"}}})
    schedule(cluster, duration="5m")
    cluster.sleep(310)
    cluster.sim.set(in_use, logins=0)
    cluster.sleep(120)
    assert maintained(cluster) == [free] and cluster.events("MaintenancePostponed") == []
    assert cluster.phases(busy)[-1] == "join"


def test_a_login_or_a_pause_during_the_update_postpones_the_reboot(cluster, sleepers):
    (host,) = sleepers(1, hold=["maintain"], update_needs_reboot=True)
    ask(cluster, host)
    wait_step(cluster, host, "Updating")
    cluster.sim.set(host, hold=[], logins=1)
    assert cluster.wait_event("MaintenancePostponed", saying="alice is logged in")
    cluster.sleep(120)
    cluster.sim.set(host, hold=["maintain"], logins=0)
    wait_step(cluster, host, "Updating")
    pause(cluster)
    cluster.sim.set(host, hold=[])
    cluster.sleep(120)
    assert cluster.phases(host)[-2:] == ["maintain", "maintain"] and not cluster.host(host).turn
    resume(cluster)
    wait_maintained(cluster, host)
    assert cluster.phases(host).count("reboot") == 1


def test_a_round_stays_within_max_powered(cluster, sleepers):
    hosts = sleepers(3, delay={"maintain": 60})
    cluster.patch(PowerDevice, "strip", {"spec": {"maxPowered": 1}})
    schedule(cluster, parallel=3)
    powered = []
    while maintained(cluster) != hosts and len(powered) < 900:
        cluster.sleep(1)
        powered.append(sum(each["powered"] for each in cluster.sim.states().values()))
    assert max(powered) == 1 and maintained(cluster) == hosts


@pytest.mark.parametrize("step", ["Preparing", "Updating", "Rebooting"])
def test_a_new_leader_finishes_a_turn(cluster, sleepers, step):
    (host,) = sleepers(1, update_needs_reboot=True, delay={"maintain": 30}, boot_delay=10)
    ask(cluster, host)
    wait_step(cluster, host, step)
    cluster.kill()
    cluster.sleep(5)
    cluster.run(("probe", "provider", "reaper", "power"))
    wait_maintained(cluster, host)
    wait_power(cluster, "Off", host)
    assert cluster.phases(host).count("reboot") == 1


def test_a_schedule_that_cannot_be_read_or_a_stale_request_starts_nothing(cluster, sleepers):
    hosts = sleepers(3)
    cluster.patch(SSHNodeClass, "lab", {"spec": {"maintenance": {"schedule": "0 25 * * *"}}})
    for host, text in zip(hosts, ("now", "2020-01-01T00:00:00Z", "2020-01-01"), strict=True):
        cluster.annotate(SSHHost, host, {names.MAINTAIN_REQUEST: text})
    cluster.sleep(120)
    status = cluster.get(SSHNodeClass, "lab").status
    assert "the hour '25'" in status.condition("MaintenanceScheduled").message and status.holds("Ready")
    assert not any(host.status.maintenance for host in cluster.hosts())


def upgrade(cluster, version="2"):
    cluster.patch(SSHJoinProfile, PROFILE, {"spec": {"version": version}})


@pytest.mark.parametrize("phase", ["fetch", "install"])
def test_an_upgrade_that_cannot_be_installed_drains_nothing_until_it_is_corrected(cluster, sleepers, phase):
    hosts = sleepers(4)
    cluster.add_deployment("web", 2, cpu="600m")
    cluster.wait_replicas("web", 2, 300)
    pods = cluster.pods("web")
    for host in hosts:
        cluster.sim.set(host, fail={phase: "404: no such release"})
    upgrade(cluster)
    cluster.sleep(900)
    troubles = [str(each) for host in cluster.hosts() if (each := trouble_of(host, now(cluster)))]
    assert len(troubles) == {"fetch": 2, "install": 1}[phase] and all(
        "no such release" in each for each in troubles
    )
    assert cluster.pods("web") == pods and cluster.wait_event("DisruptionBlocked", saying="no such release")

    for host in hosts:
        cluster.sim.set(host, fail={}, boot_delay=40, delay={"install": 60})
    upgrade(cluster, "3")
    unplaced = 0
    for _ in range(500):
        cluster.sleep(1)
        unplaced += sum(pod.ready and pod.active for pod in cluster.pods("web")) < 2
    assert [claim.status.image_id for claim in cluster.claims()] == ["tls-bootstrap@3"] * 2 and unplaced < 10
    assert not any(trouble_of(host, now(cluster)) for host in cluster.hosts())


def test_reverting_a_bad_upgrade_clears_its_fault_and_maintenance_does_not_drain_for_it(cluster, sleepers):
    (host,) = sleepers(1, fail={"fetch": "404"})
    cluster.add_deployment("web", 1)
    cluster.wait_replicas("web", 1, 300)
    upgrade(cluster)
    ask(cluster, host)
    cluster.sleep(300)
    assert "leave" not in cluster.phases(host) and trouble_of(cluster.host(host), now(cluster))
    upgrade(cluster, "1")
    wait_maintained(cluster, host)
    assert not trouble_of(cluster.host(host), now(cluster))


def test_a_sleeper_gets_an_upgrade_in_its_window_and_then_joins_with_no_install(cluster, sleepers):
    (host,) = sleepers(1)
    cluster.add_deployment("web", 1)
    cluster.wait_replicas("web", 1, 300)
    cluster.add_deployment("web", 0)
    wait_power(cluster, "Off", host)
    upgrade(cluster)
    cluster.sleep(120)
    assert cluster.phases(host)[-1] == "poweroff"
    schedule(cluster)
    wait_maintained(cluster, host)
    wait_power(cluster, "Off", host)
    cluster.add_deployment("web", 1)
    cluster.wait_replicas("web", 1, 300)
    assert cluster.phases(host)[-4:] == ["maintain", "install", "poweroff", "join"]


@pytest.mark.parametrize("lacking", ["shim", "signature"])
def test_a_hardened_host_that_cannot_run_the_phase_is_skipped_and_doctor_says_why(
    cluster, sleepers, tmp_path, lacking
):
    key = asyncssh.generate_private_key("ssh-ed25519")
    key.write_private_key(tmp_path / "signer")
    signers, scripts = (
        [key.export_public_key().decode().strip()],
        cluster.get(SSHJoinProfile, PROFILE).spec.scripts,
    )
    signed = {
        phase: cluster.loop.run_until_complete(sign(script, tmp_path / "signer"))
        for phase, script in scripts.dump().items()
    }
    cluster.patch(
        SSHJoinProfile,
        PROFILE,
        {"spec": {"signatures": signed | ({} if lacking == "shim" else {"maintain": None})}},
    )
    spec = {"execMode": "Verified", "trustedSigners": signers}
    (hardened,) = cluster.add_simulated(spec=spec, allowed_signers=signers, old_shim=lacking == "shim")
    (other,) = sleepers(1)
    schedule(cluster)
    wait_maintained(cluster, other)
    cluster.sleep(60)
    assert (
        cluster.host(hardened).status.maintenance is None
        and cluster.events("MaintenanceStarted", hardened) == []
    )
    (finding,) = cluster.call(lambda: list(upkeep.maintenance(snapshot_of(cluster))))
    assert finding.problem.startswith(f"maintenance skips {hardened}")
    assert {"shim": "`kpssh host harden`", "signature": "kpssh profile sign"}[lacking] in finding.fix


@pytest.mark.parametrize(
    ("version", "expected"),
    [("v1.34.0", []), ("v1.31.4+k3s1", ["warning"]), ("v1.30.9", ["error"]), ("v1.35.0", ["error"])],
)
def test_doctor_reports_the_skew_of_a_sleeper(cluster, sleepers, version, expected):
    (host,) = sleepers(1)
    status = {"kubeletVersion": version, "installedProfile": f"{PROFILE}@1"}
    cluster.patch(SSHHost, host, {"status": status})
    findings = list(upkeep.skew(snapshot_of(cluster), "v1.34.3-eks-1"))
    assert [each.level for each in findings] == expected and all(host in each.problem for each in findings)


def test_a_request_that_has_been_served_no_longer_outranks_a_wake(cluster, sleepers):
    (host,) = sleepers(1)
    cluster.annotate(SSHHost, host, {names.POWER_REQUEST: "wake"})
    ask(cluster, host)
    wait_maintained(cluster, host)
    schedule(cluster)
    cluster.sleep(120)
    assert cluster.phases(host).count("maintain") == 1


def test_an_upgrade_waits_for_a_spare_that_is_busy_with_its_own_maintenance(cluster, sleepers):
    (busy,) = sleepers(1)
    cluster.add_deployment("web", 1)
    cluster.wait_replicas("web", 1, 300)
    (spare,) = sleepers(1, hold=["maintain"], fail={"install": "broken"})
    ask(cluster, spare)
    wait_step(cluster, spare, "Updating")
    upgrade(cluster)
    cluster.sleep(120)
    cluster.sim.set(spare, hold=[])
    assert wait_failure(cluster, spare).reason == "InstallFailed" and "leave" not in cluster.phases(busy)


@pytest.mark.parametrize(
    "fault", [{"fail": {"maintain": "no mirror"}, "fail_status": 75}, {"memory_cgroup": False}]
)
def test_a_host_that_never_starts_sleeps_again_and_goes_last_in_the_next_round(cluster, sleepers, fault):
    first, second = sleepers(2)
    cluster.sim.set(first, **fault)
    ask(cluster, first, second)
    assert wait_failure(cluster, first).reason == "MaintenanceNotStarted"
    eventually(lambda: not cluster.sim.state(first)["powered"], 300)
    assert maintained(cluster) == []
    schedule(cluster)
    wait_maintained(cluster, second)


def test_the_update_runs_once_while_its_reboot_waits_and_in_windows_that_overlap(cluster, sleepers):
    (host,) = sleepers(1, hold=["maintain"], update_needs_reboot=True)
    cluster.patch(
        SSHNodeClass, "lab", {"spec": {"maintenance": {"schedule": "0-9 * * * *", "duration": "5m"}}}
    )
    wait_step(cluster, host, "Updating")
    cluster.sim.set(host, hold=[], work=["PackageManager"])
    cluster.sleep(100)
    cluster.sim.set(host, work=[])
    cluster.sleep(800)
    assert (
        cluster.phases(host)[-3:] == ["maintain", "reboot", "poweroff"]
        and cluster.phases(host).count("maintain") == 1
    )
