"""Whatever is wrong is named, with its fix. The pod goes to another host, and nothing is left behind."""

from datetime import timedelta

from kpssh.api import names
from kpssh.api.core import Lease
from kpssh.api.host import DEFAULT_SHIM
from kpssh.api.karpenter import NodeClaim
from kpssh.api.pod import Pod
from kpssh.api.values.duration import rfc3339, utcnow
from kpssh.lab import manifests
from tests.support.accidents import break_writes
from tests.support.api import eventually
from tests.support.builders import term
from tests.support.cluster import container
from tests.support.sshd import write_key


def test_a_pod_goes_past_hosts_whose_join_fails_and_no_secret_shows(cluster):
    processes = cluster.run(REGISTRATION_TIMEOUT="3s", LOG_LEVEL="debug")
    cluster.add_secret("join", code="hunter2-hunter2")
    cluster.add_pool(node_class={"joinSecretRef": {"name": "join"}})
    # Cheaper hosts are tried first.
    (install,) = cluster.add_simulated(cpu=1, fail={"install": "no space left"})
    (join,) = cluster.add_simulated(
        cpu=2, fail={"join": "+ login hunter2-hunter2\nbad code"}, half_fail=True, registers=False
    )
    (mute,) = cluster.add_simulated(cpu=3, registers=False)
    (good,) = cluster.add_simulated(cpu=4)
    cluster.wait_available()

    cluster.add_pod()

    assert cluster.wait_running() == good
    for host, cause in {install: "no space left", join: "bad code", mute: "bootstrap RBAC"}.items():
        assert cluster.wait_event("JoinFailed", host, saying=cause)
        assert cause in cluster.host(host).status.backoff.message
        assert cluster.phases(host)[-1] == "leave"
    cluster.wait_state(mute, "Unhealthy", "JoinFailed")
    cluster.delete(Pod, "pod")
    cluster.wait_clean()
    shown = [*cluster.events(), *(str(host) for host in cluster.hosts())]
    shown += [
        text for each in processes.values() for text in (each.log.read_text(), each.http("/metrics")[1])
    ]
    assert "hunter2" not in "".join(shown)


def test_a_provider_in_the_wrong_namespace_says_so_and_deletes_nothing(cluster):
    cluster.run()
    cluster.add_pool()
    cluster.add_simulated()
    cluster.add_pod()
    cluster.wait_running()

    cluster.apply(manifests.manifest("v1", "Namespace", "elsewhere"))
    lost = cluster.start("provider", "--namespace", "elsewhere")

    eventually(lambda: lost.logged("--namespace kpssh-system"))
    assert "kpssh in namespace elsewhere" in cluster.kpssh("doctor")
    assert [claim.deleting for claim in cluster.claims()] == [False]
    assert lost.stop() == 0
    cluster.delete(Lease, "kpssh-provider", "elsewhere")
    cluster.delete_path("/api/v1/namespaces/elsewhere")


def test_odd_objects_and_refused_writes_hold_nothing_up_and_are_explained(cluster, lab, tmp_path):
    cure = break_writes(cluster, "dead", "nodeclaims")
    cluster.run()
    cluster.add_pool()
    (host,) = cluster.add_simulated(cpu=2)
    liked = [{"weight": 1, "podAffinityTerm": term(f"a{each}")} for each in range(4000)]
    huge = container("true", resources={"requests": {"memory": "1Mi"}, "limits": {"memory": "1e102"}})
    try:
        cluster.add_pod("huge", **huge, terminationGracePeriodSeconds=99999999999)
        cluster.add_pod(
            "choosy", affinity={"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": liked}}
        )
        cluster.wait_event("WriteRefused")
        for words in (("why", "pod/huge"), ("doctor",)):
            assert 'failed calling webhook "dead.example.com"' in cluster.kpssh(*words)
    finally:
        cure()
    assert cluster.wait_running("huge") == cluster.wait_running("choosy") == host
    odd = {"type": "Custom", "status": "true", "lastTransitionTime": "0000-01-01T00:00:00Z"}
    url = cluster.path(Pod, "huge") + "/status"
    cluster.request("PATCH", url, {"status": {"conditions": [odd]}}, "application/strategic-merge-patch+json")
    cluster.delete(Pod, "choosy", force=True)
    assert "default/huge has no controller" in cluster.kpssh("why", f"host/{host}")
    cluster.sim.set(host, pods_terminate=False)
    deadline = {names.TERMINATION_TIMESTAMP: rfc3339(utcnow() + timedelta(seconds=2))}
    cluster.delete(NodeClaim, cluster.annotate(NodeClaim, cluster.claims()[0].name, deadline).name)
    cluster.wait_event("Disrupted", "huge")

    # What karpenter-provider-ssh's schema lets through.
    signer = write_key(tmp_path / "signer").export_public_key().decode().strip()
    theirs = {"user": "", "shimCommand": "", "trustedSigners": ["", f'no-pty,from="a b" {signer}']}
    hosts = [*cluster.add_simulated(spec=theirs), *cluster.add_simulated(spec={"user": "CORP\\ops"})]
    assert set(hosts) <= set(cluster.kpssh("status").split())
    assert (cluster.host(hosts[0]).spec.user, cluster.host(hosts[0]).spec.shim_command) == (
        "root",
        DEFAULT_SHIM,
    )
