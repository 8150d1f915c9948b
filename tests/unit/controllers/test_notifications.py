"""When the provider notifies, and of what. The sending itself has its own tests."""

import asyncio

import pytest

from kpssh.api.host import SSHHost
from kpssh.api.pod import Pod
from kpssh.api.power import PowerDevice
from kpssh.fleet import notifications
from tests.support.memory.power import wait_power

GOOD, DEAD = "json://good", "json://user:hunter2@dead"


@pytest.fixture
def sent(cluster, long_leases, monkeypatch):
    """The messages that the good service got. The dead one hangs, and then fails."""
    messages = []

    async def send(url, title, body, is_fault):
        if url == DEAD:
            await asyncio.sleep(60)
            return "the service did not answer"
        messages.append((title, body))
        return None

    monkeypatch.setattr(notifications, "send", send)
    cluster.add_secret(notifications.SECRET, urls=f"# ours\r\n{DEAD}\r\n\r\n{GOOD}\r\n")
    cluster.add_pool()
    return messages


def test_a_storm_is_one_message_and_so_is_its_end_whoever_leads(cluster, sent):
    provider = cluster.run()["provider"]
    blip, *hosts = cluster.add_simulated(25)
    cluster.wait_available()
    cluster.sim.set(blip, rejects_key=True, ssh_partitioned=True)
    cluster.wait_state(blip, "Unhealthy", timeout=90)
    cluster.delete(SSHHost, blip)
    cluster.sleep(60)
    assert sent == []

    for host in hosts:
        cluster.sim.set(host, ssh_partitioned=True)
    cluster.sleep(120)
    ((title, body),) = sent
    assert title == "kpssh in kpssh-system: 24 faults began" and body.endswith(
        "and 4 more; see `kpssh status`"
    )
    cluster.kill(provider)
    cluster.start("provider")
    cluster.sleep(120)
    for host in hosts:
        cluster.sim.set(host, ssh_partitioned=False)
    cluster.sleep(240)
    assert [title.partition(": ")[2] for title, _ in sent] == ["24 faults began", "24 faults ended"]
    assert len(cluster.said("cannot notify URL 1 (json)")) == 2 and cluster.said("hunter2") == []


def test_a_device_stands_for_its_hosts_and_a_late_pod_and_a_zombie_are_told(cluster, sent, powered):
    (host,), sleepers = cluster.add_simulated(), cluster.add_simulated(2)
    for each in sleepers:
        cluster.patch(SSHHost, each, {"spec": {"power": powered.power(each)}})
    wait_power(cluster, "Off", *sleepers)
    cluster.patch(PowerDevice, "strip", {"spec": {"secretRef": {"name": "absent"}}})
    for name in ("first", "second"):
        cluster.add_pod(name, cpu="900m")
    cluster.add_pod("not-ours", tolerations=[])
    cluster.sleep(1000)
    for name in ("first", "second"):
        cluster.delete(Pod, name)
    cluster.wait_state(host, "Available", timeout=120)
    cluster.sleep(120)
    cluster.sim.start_kubelet(host)
    cluster.sleep(120)
    device, late, ended, zombie = (body for _, body in sent)
    assert device.startswith("PowerDevice strip: ") and "\n" not in device
    assert late.startswith("NodePool lab: pod default/second has waited 15 minutes")
    assert ended == "NodePool lab: no pod is overdue any more" and zombie.startswith(
        f"Host {host}: it was in"
    )


@pytest.mark.parametrize(
    "flaw", [{"fail": {"install": "E: no space"}, "delay": {"install": 90}}, {"registers": False}]
)
def test_a_join_that_keeps_failing_slowly_is_one_fault_until_the_host_is_removed(cluster, sent, flaw):
    cluster.api.absent.add("hostrecords")  # and a missing CRD silences nothing
    cluster.run()
    (host,) = cluster.add_simulated(**flaw)
    cluster.add_pod()
    cluster.sleep(1800)
    cluster.delete(SSHHost, host)
    cluster.sleep(400)
    began, ended = (line for _, body in sent for line in body.splitlines() if line.startswith("Host"))
    assert "removed" not in began and ended == f"Host {host}: it has been removed"
