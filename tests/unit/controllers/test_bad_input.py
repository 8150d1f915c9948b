"""Whatever is wrong is named, with its fix."""

import asyncssh

from kpssh.api import names
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodePool
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.api.profile import SSHJoinProfile
from kpssh.lab import manifests
from tests.support.api import eventually


def test_a_host_that_cannot_be_used_says_why_and_recovers_once_it_is_mended(cluster):
    cluster.add_pool()
    cluster.add_secret(
        "wrong", privateKey=asyncssh.generate_private_key("ssh-ed25519").export_private_key().decode()
    )
    cluster.add_secret("garbage", privateKey="not a key")
    cases = {
        "AuthFailed": ("authorized_keys", {"spec": {"sshKeySecretRef": {"name": "wrong"}}}),
        "BadKey": ("privateKey", {"spec": {"sshKeySecretRef": {"name": "garbage"}}}),
        "SecretNotFound": ("create secret", {"spec": {"sshKeySecretRef": {"name": "absent"}}}),
        "Unreachable": ("127.", {"silent": True}),
        "SudoFailed": ("NOPASSWD", {"sudo_password": True}),
        "MemoryCgroupDisabled": ("cgroup_enable=memory", {"memory_cgroup": False}),
        "ClockSkew": ("behind", {"clock_skew": -86400.0}),
    }
    hosts = {reason: cluster.add_simulated(**setup)[0] for reason, (_, setup) in cases.items()}
    (changed,), (small,) = cluster.add_simulated(), cluster.add_simulated(memory=2**30)
    cluster.run(["probe"], PROBE_TIMEOUT="2s")

    for reason, (fix, _) in cases.items():
        assert fix in cluster.wait_state(hosts[reason], "Unhealthy", reason).status.condition("Ready").message
        assert cluster.wait_event(reason, hosts[reason], saying=fix)
    assert cluster.wait_event("CapacityDrift", small, saying="memory 1Gi of 2Gi")

    pin = cluster.wait_state(changed, "Available").status.host_key_fingerprint
    cluster.sim.set(changed, changed_host_key=True)
    cluster.sim.reboot(changed)
    assert cluster.wait_state(changed, "Unhealthy", "HostKeyMismatch").status.host_key_fingerprint == pin
    assert cluster.wait_event("HostKeyMismatch", changed, saying="hostKeyFingerprint")

    cluster.patch(SSHHost, changed, {"status": {"hostKeyFingerprint": None}})
    cluster.patch(SSHHost, hosts["AuthFailed"], {"spec": {"sshKeySecretRef": {"name": manifests.KEY_SECRET}}})
    cluster.add_secret("absent", privateKey=cluster.ssh_key)
    cluster.sim.set(hosts["ClockSkew"], clock_skew=0.0)
    for host in (changed, hosts["AuthFailed"], hosts["SecretNotFound"], hosts["ClockSkew"]):
        cluster.wait_state(host, "Available", timeout=20)
    assert len(cluster.events("CapacityDrift", small)) == 1


def test_a_class_says_what_it_lacks_and_its_hosts_are_not_touched_meanwhile(cluster):
    cluster.run()
    cluster.add_pool(node_class={"joinProfileRef": {"name": "own"}, "joinSecretRef": {"name": "join"}})
    cluster.add_pod()

    def becomes(reason):
        eventually(
            lambda: (
                (ready := cluster.get(NodePool, "lab").status.condition("NodeClassReady"))
                and ready.reason == reason
            )
        )
        return cluster.get(SSHNodeClass, "lab").status.condition("Ready").message

    assert "own" in becomes("ProfileNotFound")
    scripts = {"join": "true\n{{ upper .NodeName }}", "leave": "true"}
    cluster.apply(manifests.manifest(names.API_VERSION, "SSHJoinProfile", "own", spec={"scripts": scripts}))
    assert "line 2" in becomes("ProfileInvalid")
    cluster.patch(SSHJoinProfile, "own", {"spec": {"scripts": {"join": "true"}}})
    becomes("NoHosts")
    cluster.patch(
        SSHNodeClass,
        "lab",
        {"spec": {"hostSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}},
    )
    becomes("SelectorError")
    cluster.patch(SSHNodeClass, "lab", {"spec": {"hostSelector": None}})
    (host,) = cluster.add_simulated()

    assert "kpssh-system/join" in becomes("SecretNotFound")
    cluster.wait_clean()
    assert (cluster.host(host).state, cluster.phases(host)) == ("Available", [])

    cluster.add_secret("join", code="x")
    assert cluster.wait_running() == host


def test_a_parked_host_is_never_claimed_but_keeps_the_claim_that_it_has(cluster):
    cluster.run()
    cluster.add_pool()
    idle, busy = cluster.add_simulated(2)
    cluster.annotate(SSHHost, idle, {names.MAINTENANCE: ""})
    cluster.add_pod("first", "600m")
    assert cluster.wait_running("first") == busy
    cluster.wait_state(busy, "InUse")
    cluster.wait_state(idle, "Maintenance")
    cluster.annotate(SSHHost, busy, {names.MAINTENANCE: "soon"})

    cluster.add_pod("second", "600m")
    assert cluster.wait_event("FailedScheduling", "second", saying="1 parked")
    assert cluster.host(busy).state == "InUse"
    cluster.annotate(SSHHost, idle, {names.MAINTENANCE: None})
    assert cluster.wait_running("second") == idle

    cluster.delete(Pod, "first")
    cluster.wait_state(busy, "Maintenance")
