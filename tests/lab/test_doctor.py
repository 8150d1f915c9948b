"""Each fault that `kpssh doctor` looks for is planted and found. The commands that it prints are run."""

import base64
import copy
import shlex

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kpssh.api import names
from kpssh.api.host import SSHHost
from kpssh.api.manifests.crds import crds
from kpssh.lab import manifests
from kpssh.profiles.rbac import bootstrap_rbac
from tests.support.api import collection, eventually
from tests.support.cluster import deployment_manifest, merged
from tests.support.commands import Commands

CSRS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def findings(lab, status, *flags):
    checks = Commands(lab).json("doctor", *flags, status=status)["checks"]
    assert all(each["fix"] for check in checks for each in check["findings"])
    return {check["name"]: check["findings"] for check in checks if check["findings"]}


def said(found, check):
    return "\n".join(f"{each['problem']} => {each['fix']}" for each in found.get(check, ()))


def is_approved_by_rule(cluster):
    what = {"group": "certificates.k8s.io", "resource": "certificatesigningrequests"}
    asked = what | {"subresource": "nodeclient", "verb": "create"}
    review = {"spec": {"groups": [names.BOOTSTRAP_GROUP], "resourceAttributes": asked}}
    reply = cluster.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
    return reply["status"]["allowed"]


def request_certificate(cluster):
    """As a joining kubelet does."""
    subject = x509.Name.from_rfc4514_string("CN=system:node:late,O=system:nodes")
    key = ec.generate_private_key(ec.SECP256R1())
    pem = (
        x509.CertificateSigningRequestBuilder(subject)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    spec = {
        "request": base64.b64encode(pem).decode(),
        "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
        "usages": ["digital signature", "client auth"],
    }
    token = {"Impersonate-User": "system:bootstrap:abcdef", "Impersonate-Group": names.BOOTSTRAP_GROUP}
    cluster.request("POST", CSRS, {"metadata": {"name": "late"}, "spec": spec}, headers=token)


@pytest.fixture
def old_crd(cluster):
    """One of a release that had no `maxPowered`."""
    current = next(each for each in crds() if each["spec"]["names"]["kind"] == "PowerDevice")
    versions = copy.deepcopy(current["spec"]["versions"])
    del versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["maxPowered"]
    url = f"{CRDS}/{current['metadata']['name']}"
    cluster.request("PATCH", url, {"spec": {"versions": versions}}, "application/merge-patch+json")
    yield
    cluster.request("PATCH", url, {"spec": current["spec"]}, "application/merge-patch+json")


def test_a_sound_fleet_has_no_finding_and_the_probes_word_is_taken(cluster, lab, tmp_path, request):
    cluster.run()
    cluster.add_pool()
    cluster.add_simulated()
    cluster.add_pod()
    cluster.wait_running()
    eventually(lambda: findings(lab, 0) == {})

    # A user who may read hosts, classes and pools, and no Lease, Node or pod.
    lab.kubectl(
        "create", "clusterrole", "few", "--verb=list,watch", "--resource=nodepools,sshhosts,sshnodeclasses"
    )
    lab.kubectl(
        "create", "clusterrolebinding", "few", "--clusterrole=few", "--serviceaccount=default:default"
    )
    request.addfinalizer(lambda: lab.kubectl("delete", "clusterrole,clusterrolebinding", "few"))
    config = yaml.safe_load(lab.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": lab.kubectl("create", "token", "default").strip()}
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    found = findings(lab, 0, "--kubeconfig", tmp_path / "config")
    assert all(each["problem"].startswith("not checked") for check in found.values() for each in check)
    assert "leases" in said(found, "Processes") and "pods" in said(found, "kpssh and CoreDNS")
    assert "Expiry" not in found

    (late,) = cluster.add_simulated(clock_skew=-86400)
    cluster.wait_state(late, "Unhealthy")
    connections = cluster.sim.state(late)["connections"]
    assert "clock" in said(findings(lab, 1), "Hosts")
    assert cluster.sim.state(late)["connections"] == connections


def test_many_faults_at_once_are_each_found_with_their_fix(cluster, lab, old_crd, request):
    approval = bootstrap_rbac()[1]
    cluster.delete_path(
        f"{collection(approval['apiVersion'], approval['kind'])}/{approval['metadata']['name']}"
    )
    eventually(lambda: not is_approved_by_rule(cluster))  # the authorizer reads from a cache
    request_certificate(cluster)
    request.addfinalizer(lambda: cluster.delete_path(f"{CSRS}/late"))

    cluster.add_pool(template={"spec": {"expireAfter": "720h", "taints": []}})
    # A certificate, but not the one that signed the API server's.
    stranger = base64.b64encode((lab.site.state / "admin.crt").read_bytes()).decode()
    cluster.add_pool(
        "mistrusted", node_class={"cluster": {"caBundle": stranger}, "joinSecretRef": {"name": "join"}}
    )
    cluster.add_pool("orphan", template={"spec": {"nodeClassRef": {"name": "gone"}}})
    theirs = {"nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass"}, "taints": None}
    cluster.apply(
        merged(manifests.node_pool(), {"metadata": {"name": "cloud"}, "spec": {"template": {"spec": theirs}}})
    )

    (sudo,) = cluster.add_simulated(sudo_password=True)
    (cgroup,) = cluster.add_simulated(memory_cgroup=False)
    (clock,) = cluster.add_simulated(clock_skew=-86400)
    cluster.add_simulated(spec={"sshKeySecretRef": {"name": "lost"}})
    device = {"driver": "snmp", "address": "127.0.0.1", "secretRef": {"name": "poe"}}
    cluster.apply(
        manifests.manifest(names.API_VERSION, "PowerDevice", "poe", names.DEFAULT_NAMESPACE, spec=device)
    )
    wired = cluster.add_simulated(
        2, spec={"power": {"deviceRef": {"name": "poe"}, "outlet": 1, "policy": "OnDemand"}}
    )

    for name, labels in (("dns", {"k8s-app": "kube-dns"}), ("provider", {"app.kubernetes.io/name": "kpssh"})):
        template = {"metadata": {"labels": labels}, "spec": {"tolerations": None}}
        cluster.apply(
            merged(
                deployment_manifest(name, 1),
                {"spec": {"template": template, "strategy": {"type": "Recreate"}}},
            )
        )

    eventually(lambda: len(cluster.pods()) == 2)
    found = eventually(lambda: "Certificate requests" in (now := findings(lab, 1)) and now)
    print(*(f"{check}: {said(found, check)}" for check in found), sep="\n")
    assert "powerdevices" in said(found, "CRDs") and "spec.maxPowered" in said(found, "CRDs")
    assert [each["problem"].split("`")[1] for each in found["Processes"]] == [
        f"kpssh {name}" for name in ("power", "probe", "provider", "reaper")
    ]
    assert [each["problem"] for each in found["Bootstrap RBAC"]] == [
        "a bootstrap token's request for a certificate is not approved"
    ]
    assert "not approved: 1 certificate request, such as late" in said(found, "Certificate requests")
    assert len(found["Endpoint and CA"]) == 1 and "mistrusted: hosts would not trust" in said(
        found, "Endpoint and CA"
    )
    assert "kpssh-system/join" in said(found, "Secrets") and "kpssh-system/lost" in said(found, "Secrets")
    assert any(each["fix"].endswith("generic poe --from-file=community=FILE") for each in found["Secrets"])
    fixes = {each["problem"].split(":")[0]: each["fix"] for each in found["Hosts"]}
    assert fixes.keys() == {f"host {name}" for name in (sudo, cgroup, clock)}
    assert "NOPASSWD" in fixes[f"host {sudo}"] and "NTP" in fixes[f"host {clock}"]
    assert "cgroup_enable=memory" in fixes[f"host {cgroup}"]
    assert f"{', '.join(wired)} name the same outlet" in said(found, "Outlets")
    assert len(found["Other providers"]) == len(found["Expiry"]) == 1
    assert sorted(each["problem"].split(" can land")[0] for each in found["kpssh and CoreDNS"]) == [
        "CoreDNS (deployment dns)",
        "kpssh (deployment provider)",
    ]
    assert "NodePool orphan names SSHNodeClass gone" in said(found, "Pools and classes")
    assert all(host.status.host_key_fingerprint is None for host in cluster.list(SSHHost))

    def mend(*checks):
        for each in (each for check in checks for each in found[check]):
            lab.kubectl(*shlex.split(each["fix"].partition("kubectl ")[2]))

    mend("kpssh and CoreDNS", "Expiry")
    eventually(
        lambda: [bool(pod.spec.affinity.node_affinity.required) for pod in cluster.pods()] == [True] * 2
    )
    assert not {"kpssh and CoreDNS", "Expiry"} & findings(lab, 1).keys()
    mend("Other providers")
    # The schema allows the year 0, and Python does not.
    undated = {"status": {"lastProbeTime": "0000-01-01T00:00:00Z"}}
    cluster.request("PATCH", f"{cluster.path(SSHHost, sudo)}/status", undated, "application/merge-patch+json")
    try:
        found = findings(lab, 1)
    finally:
        cluster.delete(SSHHost, sudo)
    assert "Other providers" not in found and f"SSHHost {sudo} is invalid" in said(found, "Objects")
