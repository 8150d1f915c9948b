"""Ways to lose power wrongly, on real hosts behind a real snmpd. None of them may come about."""

import pytest

from kpssh.api.host import SSHHost
from kpssh.api.pod import Pod
from kpssh.api.power import PowerDevice
from tests.support.api import eventually
from tests.support.power import Rack
from tests.support.real_hosts import cloned, inhibited, inside, limited_ssh, swapped

pytestmark = pytest.mark.real
IDLE = {"policy": "OnDemand", "idleAfter": "0s"}


@pytest.fixture
def rack(cluster):
    rack = Rack(cluster)
    cluster.add_pool()
    yield rack
    rack.switch.stop()


def test_clones_that_swap_addresses_are_both_left_on(cluster, lab, rack):
    with cloned(lab, "host-1", "host-2"):
        hosts = rack.add_real("host-1", "host-2")
        rack.run()
        eventually(lambda: all(rack.power(host) and rack.power(host).proved_by for host in hosts))
        cluster.add_pod()
        cluster.wait_running()
        with swapped(lab, *hosts):
            for host in hosts:
                rack.set(host, **IDLE)
            rack.wait("Failed", *hosts, reason="IdentityConflict")
            assert not any(rack.power(host).proved_by for host in hosts)
            assert "another machine answers" in cluster.kpssh("doctor")
            assert rack.switch.journal() == [] and all(map(rack.switch.runs, hosts))
            for host in hosts:
                rack.set(host, policy="Manual")
        cluster.delete(Pod, "pod", force=True)


def begin_long_shutdowns(cluster, lab, rack, bastion, names):
    """Starts kpssh, and two shutdowns that outlast haltGrace: one host loses its name, one has a bastion."""
    named, hidden = hosts = "host-4", "host-5"
    names.write_text(f"127.0.0.1 localhost\n{lab.machine(named).address} board.local\n")
    key, known = lab.site.ssh_key.read_text(), lab.machine(bastion).known_hosts.read_text()
    cluster.add_secret("bastion", privateKey=key, knownHost=known)
    jump = {"address": lab.machine(bastion).address, "user": "root", "sshKeySecretRef": {"name": "bastion"}}
    # It is stopped after sshd, and is gone at the next boot.
    unit = "[Unit]\nBefore=ssh.service\n[Service]\nRemainAfterExit=yes\nExecStart=true\nExecStop=sleep 20\n"
    for host, spec in ((named, {"address": "board.local"}), (hidden, {"jump": jump})):
        cluster.add_real(host, spec={"power": rack.switch.plug(host) | {"haltGrace": "5s"}, **spec})
        inside(lab, host, "cat >/run/systemd/system/slow.service; systemctl start slow", unit)
    own_names = ("unshare", "--mount", "sh", "-c", f'mount --bind {names} /etc/hosts && exec "$@"', "sh")
    for process in ("probe", "power"):
        cluster.start(process, prefix=own_names)
    cluster.run(("provider", "reaper"))
    cluster.wait_available()

    rack.ask("sleep", *hosts)
    eventually(lambda: rack.power(named).step == "Asked")
    names.write_text("127.0.0.1 localhost\n")
    return hosts


def test_long_shutdowns_an_inhibitor_a_host_without_sshd_and_a_firewall_that_limits_ssh(
    cluster, lab, rack, tmp_path
):
    backing_up, no_sshd, limited = rack.add_real("host-1", "host-2", "host-3")
    slow = begin_long_shutdowns(cluster, lab, rack, backing_up, tmp_path / "hosts")
    with inhibited(lab, backing_up, who="nightly backup"), limited_ssh(lab, limited, sshd_delay=3):
        rack.set(backing_up, **IDLE)
        # A marker on its disk keeps sshd from starting.
        inside(lab, no_sshd, "touch /etc/ssh/sshd_not_to_be_run")
        try:
            rack.put_to_sleep(no_sshd, limited, policy="OnDemand")
            rack.switch.press(no_sshd, True)
            rack.wait("Booting", no_sshd)
            rack.set(no_sshd, bootTimeout="5s")
            rack.ask("wake", no_sshd)
            cluster.wait_state(no_sshd, "Unhealthy", "Unreachable")
            assert rack.moves(no_sshd) == ["off", "on"] and rack.switch.runs(no_sshd)
        finally:
            rack.switch.press(no_sshd, True)
            eventually(lambda: rack.switch.runs(no_sshd))
            inside(lab, no_sshd, "rm /etc/ssh/sshd_not_to_be_run")

        cluster.add_pod(nodeSelector={"node.kubernetes.io/instance-type": "limited"})
        label = {"karpenter.dklesev.github.io/host-class": "limited"}
        cluster.patch(SSHHost, limited, {"metadata": {"labels": label}})
        assert cluster.wait_running(timeout=120) == limited and rack.moves(limited) == ["off", "on"]

        assert "nightly backup" in rack.wait("On", backing_up, reason="Inhibited").message
        assert "nightly backup" in cluster.kpssh("why", f"host/{backing_up}") and rack.moves(backing_up) == []
        rack.wait("Off", *slow, timeout=200)
        assert [rack.moves(host) for host in slow] == [["off"], ["off"]]
    inside(lab, no_sshd, "systemctl start ssh")
    rack.wait("Off", backing_up)
    assert rack.moves(backing_up) == ["off"]


def test_a_wrong_outlet_is_never_cut_unattended_and_a_cycle_restores_it_with_no_api_server(
    cluster, lab, rack
):
    first, second, control_plane = hosts = rack.add_real("host-1", "host-2", "host-3", bootTimeout="6s")
    cluster.delete(SSHHost, control_plane)
    rack.set(first, outlet=3, **IDLE)
    cluster.patch(PowerDevice, rack.device().name, {"spec": {"minOffTime": "4s"}})
    power = cluster.run(("probe", "power"))["power"]
    assert "on outlet 1.1," in rack.wait("Failed", first, reason="WrongOutlet").message
    assert "WrongOutlet" in rack.finish(rack.command("cycle", first), 1)

    # From here on the switch can tell nothing, and the two hosts' outlets are crossed.
    true_outlet = eventually(lambda: rack.power(second).proved_outlet)
    power.stop()  # it keeps the table for a few seconds
    rack.switch.serve_table(False)
    rack.switch.serve_draw(False)
    cluster.start("power")
    rack.set(first, outlet=2)
    rack.set(second, outlet=1, **IDLE)
    assert "kpssh host cycle" in rack.wait("On", first, second, reason="Unproved").message
    assert f"kpssh host cycle {first} {second}" in cluster.kpssh("doctor") and rack.switch.journal() == []
    rack.finish(rack.command("cycle", first, second), 1)
    # The first cycle cuts the second host, which may then give up its own, and keep its proof of outlet 2.
    assert rack.power(first).proved_outlet is None and rack.power(second).proved_outlet in (None, true_outlet)
    assert all(map(rack.switch.is_on, hosts))

    for host in (first, second):
        lab.boot(host)
    rack.set(first, outlet=3)
    rack.ask("cycle", first)
    eventually(lambda: not rack.switch.is_on(control_plane))
    lab.stop_apiserver()
    try:
        eventually(lambda: rack.switch.is_on(control_plane))
    finally:
        lab.restart_apiserver()
        lab.restart_clients()
    rack.wait("Failed", first, reason="NotReturned", timeout=90)
    assert rack.moves(control_plane) == ["yanked", "on"]
