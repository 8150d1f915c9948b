"""Bad devices, bad outlets and bad requests, on simulated hosts behind a real snmpd."""

import json

import pytest

from kpssh.api import names
from kpssh.api.host import SSHHost
from kpssh.api.power import PowerDevice
from kpssh.lab.switch import NAME, WATTS
from tests.support.api import Refused, eventually
from tests.support.power import Rack

IDLE = {"policy": "OnDemand", "idleAfter": "0s"}


def test_each_fault_shows_on_its_own_host_and_nothing_is_cut_for_it(cluster):
    rack = Rack(cluster, protectedOutlets=[40])
    unknown, guarded, twin, other_twin, garbled, deaf, typo, victim = rack.add_simulated(8)
    (watched,), (foreign,) = rack.add_simulated(logins=1), rack.add_simulated(foreign_kubelet="k3s")
    (restarts,) = rack.add_simulated(restarts_instead_of_halting=True)
    (far,) = rack.add_simulated(labels={names.SEGMENT: "barn"}, power=IDLE)
    # The victim stands for any machine that kpssh does not know to be on that port.
    wrong = cluster.host(victim).spec.power.outlet
    cluster.patch(SSHHost, victim, {"spec": {"power": None}})
    outlets = {unknown: 39, guarded: "1.40", twin: cluster.host(other_twin).spec.power.outlet, typo: wrong}
    for host, outlet in outlets.items():
        rack.set(host, outlet=outlet, bootTimeout="2s")
    rack.switch.lie(garbled, "garbles")
    rack.switch.lie(deaf, "ignores")
    for host in (unknown, guarded, twin, garbled, deaf, typo, watched, foreign, restarts):
        rack.set(host, **IDLE)
    power = cluster.run(("probe", "power"))["power"]

    expected = {
        unknown: ("Unknown", "UnknownOutlet"),
        guarded: ("Failed", "ProtectedOutlet"),
        twin: ("Failed", "SharedOutlet"),
        other_twin: ("Failed", "SharedOutlet"),
        garbled: ("Unknown", "UnknownState"),
        deaf: ("Failed", "SwitchIgnored"),
        typo: ("Failed", "WrongOutlet"),
        watched: ("On", "LoggedIn"),
        foreign: ("On", "ForeignKubelet"),
        restarts: ("Failed", "Restarted"),
    }
    for host, (state, reason) in expected.items():
        rack.wait(state, host, reason=reason)
    assert cluster.wait_event("SwitchIgnored", deaf, saying="stayed on")
    assert rack.switch.journal() == []
    untouched = (unknown, guarded, twin, garbled, typo, watched, foreign)
    assert [cluster.phases(host) for host in untouched] == [[]] * 7
    assert rack.power(far) is None and rack.device().status.holds("Ready")
    power.wait_metric("kpssh_power_watts", WATTS, host=watched)

    assert "ForeignKubelet" in rack.finish(rack.command("sleep", "--force", foreign), 1)
    assert "has no SSHHost nobody" in rack.finish(rack.command("sleep", watched, "nobody"), 1)
    assert names.POWER_REQUEST not in cluster.host(watched).annotations
    assert "has no spec.power" in rack.finish(rack.command("wake", victim), 1)
    rack.finish(rack.command("park", victim, "--reason", "new disk"))
    assert "new disk" in cluster.host(victim).annotations[names.MAINTENANCE]
    assert cluster.host(victim).state == "Maintenance"
    rack.finish(rack.command("unpark", victim))
    assert cluster.host(victim).state == "Available"

    for model, name, spec in (
        (SSHHost, watched, {"power": {"policy": "Scheduled"}}),
        (PowerDevice, NAME, {"address": "http://admin:word@127.0.0.1"}),
        (PowerDevice, NAME, {"snmp": {"preset": "custom"}}),
    ):
        with pytest.raises(Refused, match="422"):
            cluster.patch(model, name, {"spec": spec})


def test_a_deleted_host_stays_until_the_cut_or_the_power_that_it_is_owed(cluster):
    rack = Rack(cluster, minOffTime="1h")
    halting, typo, victim, given_up, unplugged = rack.add_simulated(5, power={"haltGrace": "1h"})
    wrong = cluster.host(victim).spec.power.outlet
    cluster.patch(SSHHost, victim, {"spec": {"power": None}})
    rack.ask("sleep", halting, given_up, unplugged)
    cluster.run(("probe", "reaper", "power"))
    eventually(lambda: all(cluster.sim.state(host)["halted"] for host in (halting, given_up, unplugged)))
    rack.switch.serve_table(False)
    rack.set(typo, outlet=wrong, haltGrace="1s")
    rack.ask("cycle", typo)
    rack.wait("Off", typo)

    for host in (halting, typo, unplugged):
        cluster.delete(SSHHost, host)
    waited = rack.finish(rack.command("rm", given_up, "--timeout", "1s"), 1)
    assert "power is Halting" in waited and "--force" in waited
    assert [host.name for host in cluster.hosts() if not host.deleting] == [victim]

    rack.finish(rack.command("rm", given_up, "--force"))
    rack.set(unplugged, deviceRef={"name": "gone"}, haltGrace="1s")
    rack.set(halting, haltGrace="1s", bootTimeout="1s")
    cluster.patch(PowerDevice, NAME, {"spec": {"minOffTime": "1s"}})
    eventually(lambda: [host.name for host in cluster.hosts()] == [victim])
    moves = [rack.moves(host) for host in (halting, victim, given_up, unplugged)]
    assert moves == [["off"], ["yanked", "on"], [], []]


def test_a_host_that_sleeps_between_two_polls_is_known_to_save_what_it_drew_and_a_dead_port_is_named(cluster):
    rack = Rack(cluster, pollInterval="1h")
    (host,) = rack.add_simulated()
    cluster.annotate(SSHHost, host, {names.POWER_REQUEST: "sleep"})
    power = cluster.run(("probe", "power"))["power"]
    rack.wait("Off", host)
    power.wait_metric("kpssh_power_saved_watts", WATTS, host=host)
    power.wait_metric("kpssh_power_hosts", 1, state="Off")
    cluster.patch(PowerDevice, NAME, {"spec": {"pollInterval": "1s"}})
    eventually(lambda: power.metric("kpssh_power_energy_saved_joules_total") > 0)

    rack.switch.lie(host, "starves")
    rack.set(host, bootTimeout="1s")
    rack.ask("wake", host)
    assert "detects no powered device" in rack.wait("Failed", host, reason="BootTimeout").message


def test_a_wrong_community_sends_pods_elsewhere_until_it_is_mended_and_is_shown_nowhere(cluster):
    rack = Rack(cluster, timeout="1s")
    cluster.add_pool()
    sleepers = rack.add_simulated(3, cpu=1)
    processes = rack.run()
    rack.put_to_sleep(*sleepers, policy="OnDemand")

    cluster.add_secret(NAME, community="mistaken-word")
    rack.wait("Failed", *sleepers, reason="DeviceUnreachable")
    ready = eventually(lambda: (found := rack.device().status.condition("Ready")).status == "False" and found)
    assert "wrong community" in ready.message
    cluster.add_pod()
    cluster.wait_event("FailedScheduling", "pod")
    assert not any(cluster.host(host).status.wanted for host in sleepers)
    (awake,) = cluster.add_simulated()
    assert cluster.wait_running() == awake

    secret, _ = rack.switch.manifests()
    cluster.apply(secret)
    rack.wait("Off", *sleepers)

    with rack.switch.state() as state:
        words = (state["community"], "mistaken-word")
    shown = [each.dump() for each in (*cluster.hosts(), rack.device())]
    said = json.dumps(
        [shown, cluster.events(), processes["power"].lines(), processes["power"].http("/metrics")]
    )
    assert not any(word in said for word in words)
