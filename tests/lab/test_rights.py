"""What the chart's accounts, and its roles for people, may and may not do on a real API server."""

from kpssh.api import names
from kpssh.api.core import Node, Secret
from kpssh.api.karpenter import NodePool
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.api.profile import SSHJoinProfile
from kpssh.lab import manifests
from tests.support.api import Refused, collection, eventually
from tests.support.chart import PROCESSES
from tests.support.cluster import merged
from tests.support.commands import Commands
from tests.support.power import Rack
from tests.support.release import NAMESPACE


def token_secret(name="bootstrap-token-abcdef", kind="bootstrap.kubernetes.io/token", **changes):
    data = {"auth-extra-groups": names.BOOTSTRAP_GROUP, "expiration": "2001-01-01T00:00:00Z"}
    secret = manifests.manifest(
        "v1", "Secret", name, "kube-system", type=kind, stringData=merged(data, changes)
    )
    return merged(secret, {"metadata": {"labels": {names.MANAGED: "true"}}})


def test_each_account_is_refused_what_it_should_not_have(release, cluster):
    release.helm(
        "install", "--no-hooks", "--skip-crds", **{process: {"replicas": 0} for process in PROCESSES}
    )
    cluster.add_pool()
    (host,) = cluster.add_simulated()
    cluster.add_pod()
    cluster.add_claim("ours")
    cluster.add_claim(
        "theirs", nodeClassRef={"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "a"}
    )
    cluster.apply(token_secret("bootstrap-token-ours00"), token_secret("other", "Opaque"))
    for name, labels in {
        "ours": {names.NODE_POOL: "lab", names.NODE_CLASS: "lab"},
        "theirs": {names.NODE_POOL: "cloud"},
        "control": {"node-role.kubernetes.io/control-plane": ""},
        "worker": {},
    }.items():
        cluster.apply(merged(manifests.manifest("v1", "Node", name), {"metadata": {"labels": labels}}))

    cluster.apply(manifests.manifest("v1", "Node", "adopted"))
    cluster.annotate(Node, "adopted", {names.ADOPTED: names.KEEP_NODE, names.HOST: "adopted"})
    cluster.apply(manifests.manifest("v1", "Node", "hybrid", spec={"providerID": "eks-hybrid:///mi-1"}))
    for node in ("ours", "worker"):
        cluster.add_pod(f"on-{node}", nodeName=node, tolerations=[{"operator": "Exists"}])

    tokens, claims = collection("v1", "Secret", "kube-system"), collection("karpenter.sh/v1", "NodeClaim")
    the_host = f"{collection(names.API_VERSION, 'SSHHost')}/{host}"
    key = cluster.path(Secret, manifests.KEY_SECRET)
    note = {"metadata": {"annotations": {"a": "b"}}}
    adopting = {"metadata": {"annotations": {names.HOST: "worker"}}}
    eviction = manifests.manifest("policy/v1", "Eviction", "pod", "default")
    soft = {"key": names.OVERLOADED, "effect": "PreferNoSchedule"}
    own = {"key": "reserved", "effect": "NoSchedule"}
    cluster.patch(Node, "control", {"spec": {"taints": [own]}})
    # Each request, and who may make it.
    cases = [
        ("POST", tokens, token_secret(), {"provider"}),
        ("POST", tokens, token_secret(kind="Opaque"), set()),
        ("POST", tokens, token_secret(**{"auth-extra-groups": "system:bootstrappers:other"}), set()),
        ("POST", tokens, token_secret(expiration=None), set()),
        ("DELETE", f"{tokens}/bootstrap-token-ours00", None, {"provider", "reaper"}),
        ("DELETE", f"{tokens}/other", None, set()),
        ("GET", f"{tokens}/bootstrap-token-ours00", None, set()),
        ("GET", tokens, None, set()),
        ("GET", "/api/v1/secrets", None, set()),
        ("GET", collection("v1", "Secret", "default"), None, set()),
        ("GET", collection("v1", "Secret"), None, set(PROCESSES)),
        ("DELETE", f"{collection('v1', 'Secret')}/{manifests.KEY_SECRET}", None, set()),
        ("PATCH", key, {"metadata": {"finalizers": [names.in_use(NAMESPACE)]}}, {"reaper"}),
        ("PATCH", key, {"data": {"knownHost": "YQ=="}}, set()),
        ("DELETE", "/api/v1/nodes/ours", None, {"provider", "reaper"}),
        ("PATCH", "/api/v1/nodes/adopted", {"spec": {"unschedulable": True}}, {"provider", "reaper"}),
        ("DELETE", "/api/v1/nodes/adopted", None, set()),
        ("DELETE", "/api/v1/nodes/theirs", None, set()),
        ("DELETE", "/api/v1/nodes/control", None, set()),
        ("DELETE", "/api/v1/nodes/worker", None, set()),
        ("PATCH", "/api/v1/nodes/worker", {"spec": {"unschedulable": True}}, set()),
        ("PATCH", "/api/v1/nodes/worker", adopting, {"provider"}),
        ("PATCH", "/api/v1/nodes/control", adopting, set()),
        ("DELETE", "/api/v1/nodes/hybrid", None, set()),
        ("PATCH", "/api/v1/nodes/hybrid", adopting, {"provider", "reaper"}),
        ("DELETE", cluster.path(Pod, "on-ours"), None, {"provider"}),
        ("DELETE", cluster.path(Pod, "on-worker"), None, set()),
        ("DELETE", cluster.path(Pod, "pod"), None, set()),
        ("PATCH", "/api/v1/nodes/control", {"metadata": {"labels": {names.NODE_CLASS: "lab"}}}, set()),
        ("PATCH", "/api/v1/nodes/control", {"spec": {"taints": [own, soft]}}, {"provider", "reaper"}),
        (
            "PATCH",
            "/api/v1/nodes/control",
            {"spec": {"taints": [own, soft | {"effect": "NoExecute"}]}},
            set(),
        ),
        (
            "PATCH",
            "/api/v1/nodes/control",
            {"spec": {"taints": [own, soft], "unschedulable": True}},
            set(),
        ),
        ("PATCH", "/api/v1/nodes/control", {"spec": {"taints": [soft]}}, set()),
        ("PATCH", "/api/v1/nodes/control/status", {"status": {"allocatable": {"pods": "0"}}}, set()),
        ("DELETE", f"{claims}/ours", None, {"provider", "power"}),
        ("DELETE", f"{claims}/theirs", None, set()),
        ("PATCH", the_host, note, {"provider", "reaper", "power"}),
        ("PATCH", the_host, {"spec": {"user": "root"}}, set()),
        ("DELETE", the_host, None, set()),
        ("PATCH", cluster.path(SSHNodeClass, "lab"), {"spec": {"vars": {"a": "b"}}}, set()),
        ("PATCH", cluster.path(SSHJoinProfile, manifests.PROFILE), {"spec": {"version": "2"}}, set()),
        ("PATCH", cluster.path(NodePool, "lab"), note, set()),
        ("GET", "/api/v1/pods", None, {"provider"}),
        ("POST", f"{cluster.path(Pod, 'pod')}/eviction", eviction, {"provider"}),
        ("POST", cluster.path(Pod), manifests.pod("new"), set()),
    ]

    def may(process, method, url, body):
        account = {"Impersonate-User": f"system:serviceaccount:{NAMESPACE}:kpssh-{process}"}
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            cluster.request(method, url, body, kind, account, dryRun="All")
        except Refused as error:
            assert error.status == 403, error
            return False
        return True

    def as_expected():
        for *request, expected in cases:
            assert {process for process in PROCESSES if may(process, *request)} == expected, request
        return True

    # The API server takes a moment to load a new policy.
    eventually(as_expected, 20, 0.5)


def bind(cluster, role, group, namespace=None):
    binding = manifests.manifest(
        "rbac.authorization.k8s.io/v1",
        "RoleBinding" if namespace else "ClusterRoleBinding",
        group,
        *filter(None, [namespace]),
        roleRef={"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        subjects=[{"kind": "Group", "name": group}],
    )
    # With this label it goes when the release does.
    cluster.apply(merged(binding, {"metadata": {"labels": {"app.kubernetes.io/instance": "kpssh"}}}))


def test_a_viewer_an_operator_and_a_tenant_each_do_their_job_and_no_more(release, cluster, lab, tmp_path):
    none = {process: {"replicas": 0} for process in PROCESSES}
    release.helm(
        "install",
        "--no-hooks",
        "--skip-crds",
        rbac={"operators": [{"kind": "Group", "name": "on-call"}]},
        **none,
    )
    bind(cluster, "view", "staff")
    bind(cluster, "view", "team", "default")
    viewer, operator, tenant = (
        Commands(lab).as_user(tmp_path, *each)
        for each in (("vic", "staff"), ("olga", "on-call"), ("tom", "team"))
    )
    rack = Rack(cluster)
    cluster.add_pool()
    (host,) = rack.add_simulated()
    rack.run()
    cluster.add_pod()
    cluster.add_pod("huge", cpu="64")
    cluster.wait_running()
    cluster.add_claim(
        "theirs", nodeClassRef={"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "a"}
    )

    def kubectl(who, *words):
        return lab.run(["kubectl", *who.flags, "-n", NAMESPACE, *words])

    eventually(lambda: kubectl(viewer, "get", "sshhosts").returncode == 0)
    assert (
        host in viewer("status")
        and "lacks cpu" in viewer("why", "pod/huge")
        and "Node" in viewer("why", f"host/{host}")
    )
    with viewer.start("dashboard", "--port", "0") as dashboard:
        try:
            assert lab.run(["curl", "-fsS", dashboard.stdout.readline().split()[-1]]).returncode == 0
        finally:
            dashboard.kill()
    for words in (("pause",), ("host", "park", host), ("host", "sleep", host)):
        assert "kpssh-operator has the rights" in viewer(*words, status=1)

    cluster.wait_event("FailedScheduling", "huge")
    eventually(lambda: "1 host lacks cpu" in tenant("why", "pod/huge"))
    assert "has its place" in tenant("why", "pod", "pod", "-n", "default")
    assert "no pod hgue" in tenant("why", "pod/hgue", status=1)
    for words in (("status",), ("why", "pod/kube-system/other")):
        assert "kpssh-viewer has the rights" in tenant(*words, status=1)

    operator("pause", "--for", "1h")
    operator("pause", "--all")
    cluster.delete(Pod, "pod")
    operator("host", "park", host, "--reason", "new fan")
    assert "by olga (new fan)" in viewer("why", f"host/{host}")
    (hold,) = viewer.json("status")["hosts"][0]["holds"]
    assert (hold["actor"], hold["reason"]) == ("olga", "new fan")
    for verb, *flags in (("unpark",), ("sleep",), ("wake", "--reason", "to test it"), ("auto",)):
        operator("host", verb, host, *flags)
    assert cluster.wait_event("PowerRequested", host, saying="wake was requested by olga (to test it)")
    assert rack.moves(host) == ["off", "on"] and cluster.host(host).annotations == {}
    assert "paused by olga" in operator("resume")
    for words in (("host", "rm", host), ("doctor", "--bundle", tmp_path / "bundle.zip")):
        assert "cluster-admin" in operator(*words, status=1)
    assert not (tmp_path / "bundle.zip").exists()

    merge = ("--dry-run=server", "--type=merge", "-p")
    for words in (
        ("get", "secrets"),
        ("patch", "sshhost", host, *merge, '{"spec": {"user": "root"}}'),
        ("patch", "sshhost", host, "--subresource=status", *merge, '{"status": {"epoch": 9}}'),
        ("patch", "sshjoinprofile", manifests.PROFILE, *merge, '{"spec": {"version": "2"}}'),
        ("label", "sshhost", host, f"{names.SEGMENT}=barn"),
        ("annotate", "sshhost", host, f"{names.ABANDON}=true"),
        ("annotate", "sshhost", host, f"{names.MAINTENANCE}=release"),
        ("annotate", "sshhost", host, f"{names.HOLD}release=now"),
        ("annotate", "sshhost", host, f"{names.POWER_REQUEST_BY}=sleep by someone-else"),
        ("delete", "nodeclaim", "theirs"),
        ("delete", "lease", "kpssh-provider"),
    ):
        for who in (viewer, operator):
            assert "forbidden" in kubectl(who, *words).stderr.lower(), words
    assert (
        kubectl(Commands(lab), "patch", "sshhost", host, *merge, '{"spec": {"user": "root"}}').returncode == 0
    )
