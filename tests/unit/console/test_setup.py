"""What `kpssh init` makes of each kind of cluster."""

import re
from types import SimpleNamespace

import pytest

from kpssh.api.errors import KpsshError
from kpssh.console.distribution import why_no_plain_kubelet
from kpssh.console.doctor.joining import distribution
from kpssh.console.setup import Survey, Wishes, missing_variables, objects
from kpssh.console.writes import as_it_will_be
from kpssh.planner.state.snapshot import Snapshot
from tests.support.builders import NOW, node_class


def made(found, **wishes):
    *_, (node_class, _), (pool, _) = objects(Wishes("pool", **wishes), found)
    return node_class, pool["spec"]["template"]["spec"]


def test_k3s_gets_its_own_profile_version_and_endpoint():
    node_class, template = made(Survey("v1.34.1+k3s1", "https://192.0.2.1:6443"))
    assert node_class["spec"] == {
        "joinProfileRef": {"name": "k3s-agent"},
        "nodeNaming": "Host",
        "cluster": {"endpoint": "https://192.0.2.1:6443"},
        "vars": {"k3sVersion": "v1.34.1+k3s1"},
    }
    assert (template["taints"], template["expireAfter"]) == ([], "Never")


def test_eks_adopts_its_nodes_taints_its_pool_and_asks_for_what_it_cannot_know():
    node_class, template = made(
        Survey("v1.34.1-eks-3025e55", "https://example.gr7.eu-west-1.eks.amazonaws.com")
    )
    assert node_class["spec"]["providerIDSource"] == "Adopt" and template["taints"]
    assert node_class["spec"]["vars"] == {"k8sVersion": "1.34", "region": "eu-west-1"}
    assert missing_variables(node_class) == ["clusterName"]


def test_beside_karpenter_the_pool_is_tainted_unless_the_user_objects():
    shared = Survey("v1.34.3", shared=True)
    assert made(shared)[1]["taints"] and not made(shared, taint=False)[1]["taints"]
    assert not made(shared, profile="existing")[1]["taints"]


@pytest.mark.parametrize(("version", "name"), [("v1.34.1+rke2r1", "RKE2"), ("v1.34.1+k0s", "k0s")])
async def test_a_distribution_that_needs_its_own_agent_is_pointed_to_adoption(version, name):
    assert re.match(f"this is {name}.*host adopt", await why_no_plain_kubelet(None, version))


@pytest.mark.parametrize(
    ("version", "labels", "image", "name"),
    [
        ("v1.34.1+rke2r1", {}, "Debian", "RKE2"),
        ("v1.34.1", {"microk8s.io/cluster": "true"}, "Ubuntu", "MicroK8s"),
        ("v1.34.1", {}, "Talos (v1.11.2)", "Talos"),
        ("v1.34.1", {}, "Debian", None),
    ],
)
async def test_doctor_names_a_class_of_plain_kubelets_where_they_cannot_work(version, labels, image, name):
    async def request(method, path, **_):
        node = {"metadata": {"labels": labels}, "status": {"nodeInfo": {"osImage": image}}}
        return {"gitVersion": version} if path == "/version" else {"items": [node]}

    snapshot = Snapshot(NOW, classes=[node_class(joinProfileRef={"name": "sbc"})])
    found = [each async for each in distribution(SimpleNamespace(request=request), snapshot)]
    assert [f"this is {name}" in each.problem and bool(each.fix) for each in found] == [True] * bool(name)


def test_an_endpoint_that_is_no_url_is_refused():
    with pytest.raises(KpsshError, match="--endpoint"):
        made(Survey("v1.34.3"), endpoint="192.0.2.1:6443")


def repeated(found, held, **wishes):
    *_, (node_class, changes), _ = objects(Wishes("pool", **wishes), found, held)
    return as_it_will_be(node_class, {**node_class, "spec": held}, changes)["spec"]


def test_what_is_detected_only_fills_gaps_in_a_class_that_exists():
    k3s = Survey("v1.34.1+k3s1")
    held = {"joinProfileRef": {"name": "k3s-agent"}, "vars": {"k3sVersion": "v1.33.0+k3s1"}}
    assert repeated(k3s, held, profile="k3s-agent") == held
    assert repeated(k3s, held, variables={"k3sVersion": "v9"})["vars"] == {"k3sVersion": "v9"}
    assert repeated(k3s, {**held, "vars": {}}, profile="k3s-agent")["vars"] == {"k3sVersion": k3s.version}


@pytest.mark.parametrize(("secret", "left"), [("ssm-activation", None), ("own", {"name": "own"})])
def test_the_activation_goes_with_its_profile(secret, left):
    held = {"joinProfileRef": {"name": "nodeadm-ssm"}, "joinSecretRef": {"name": secret}}
    spec = repeated(Survey("v1.34.3"), held, profile="tls-bootstrap")
    assert (spec.get("joinSecretRef"), spec["providerIDSource"]) == (left, "Static")
    assert repeated(Survey("v1.34.3"), held, profile="nodeadm-ssm")["joinSecretRef"] == {"name": secret}


@pytest.mark.parametrize(("profile", "made_too"), [("sbc", ["sbc"]), ("my-own", [])])
def test_a_class_that_exists_gets_no_profile_but_its_own(profile, made_too):
    steps = objects(Wishes("pool"), Survey("v1.34.3"), {"joinProfileRef": {"name": profile}})
    assert [each["metadata"]["name"] for each, _ in steps if each["kind"] == "SSHJoinProfile"] == made_too
