"""The fleet's view, `why`, and the doctor's pure checks."""

from datetime import timedelta

import pytest

from kpssh.api import names
from kpssh.api.errors import KpsshError
from kpssh.api.manifests.reading import Document
from kpssh.api.profile import SSHJoinProfile
from kpssh.console.doctor import resources
from kpssh.console.doctor.joining import stuck_requests
from kpssh.console.snapshot import FleetSnapshot
from kpssh.console.view import fleet_view
from kpssh.console.why import find_host, find_pod, why_host, why_pod
from kpssh.fleet.history.savings import saved_watts
from kpssh.planner.offline.objects import Objects
from kpssh.planner.state.snapshot import Snapshot
from kpssh.profiles import shipped
from kpssh.profiles.lint import misspelt_vars
from tests.support.builders import NOW, claim, host, node, node_class, pod, pool, sleeping_host

ROLES = {(role, "") for role in ("probe", "provider", "provider-hosts", "reaper", "power")}
SKEWED = {
    "type": "Ready",
    "status": "False",
    "reason": "ClockSkew",
    "message": "the clock is behind; use NTP",
}


def scene(running=ROLES, **fields):
    snapshot = Snapshot(NOW, **{"classes": [node_class()], "pools": [pool()], **fields})
    billed = {each.name for each in snapshot.hosts if each.status.claim_ref}
    savings = {
        each.name: saved_watts(each)._replace(cpus=4, price_per_hour=0.08)
        for each in snapshot.hosts
        if each.name not in billed
    }
    return FleetSnapshot(snapshot, running, {each.name: 0.08 for each in snapshot.hosts}, billed, (), savings)


def busy(*pending, **fields):
    power = {"deviceRef": {"name": "poe"}, "outlet": 1, "policy": "OnDemand", "idleWatts": 2.5}
    joined = {
        "nodeName": "n",
        "providerID": "kpssh://kpssh-system/pi-1",
        "capacity": {"cpu": 4, "memory": "8Gi"},
        "allocatable": {"cpu": 4, "memory": "8Gi"},
        "conditions": [{"type": kind, "status": "True"} for kind in ("Registered", "Initialized")],
    }
    return scene(
        hosts=[
            host("pi-10", status={"state": "Unhealthy", "conditions": [SKEWED]}),
            sleeping_host("pi-2", power=power),
            host("pi-1", status={"state": "InUse", "claimRef": {"name": "c", "uid": "uid-c"}}),
        ],
        claims=[claim("c", host="pi-1", status=joined)],
        nodes=[node("n", meta={"ownerReferences": [claim("c").as_owner()]})],
        pods=[pod("running", cpu=3, node="n"), *pending],
        **fields,
    )


def test_the_view_has_use_reasons_and_savings():
    view = fleet_view(busy(pod("next", cpu=2), pod("huge", cpu=9)))
    assert [(h["name"], h["phase"], h["cpu"]["requested"]) for h in view["hosts"]] == [
        ("pi-1", "Joined", 3),
        ("pi-2", "Asleep", 0),
        ("pi-10", "Faulty", 0),
    ]
    huge, following = view["pendingPods"]
    assert (huge["host"], following["reason"]) == (None, "waiting for pi-2 to wake and join")
    assert huge["reason"].startswith("InsufficientCapacity")
    saved = view["savings"]
    assert (saved["cpus"], saved["pricePerHour"], saved["watts"], view["warnings"]) == (8, 0.16, 2.5, [])


def test_only_the_processes_that_the_fleet_needs_are_missed():
    running = ROLES - {("power", "")}
    assert scene(running, hosts=[host()]).absent() == []
    assert scene(running, hosts=[sleeping_host()]).absent() == [("power", "")]
    assert scene(hosts=[host(labels={names.SEGMENT: "shed"})]).absent() == [
        (role, "shed") for role in ("probe", "provider", "reaper")
    ]


def test_a_pod_is_told_what_rules_each_host_out():
    answer = why_pod(busy(waiting := pod("next", cpu=2)), waiting)
    assert answer.summary == "is pending: waiting for pi-2 to wake and join"
    assert answer.hosts == [
        ("pi-2", True, "can wake for NodePool default"),
        ("pi-1", False, "lacks cpu"),
        ("pi-10", False, "unhealthy: the clock is behind; use NTP"),
    ]


def test_a_pod_that_loses_the_last_host_to_another_is_told_so():
    rivals = [pod("a", cpu=3), pod("b", cpu=3)]
    answers = [why_pod(busy(*rivals), each) for each in rivals]
    assert sorted("Others" in dict(each.details) for each in answers) == [False, True]


@pytest.mark.parametrize(
    ("subject", "words"),
    [
        (pod(status={"conditions": []}, schedulingGates=[{"name": "quota"}]), "scheduling gate quota"),
        (pod(status={"conditions": []}), "its scheduler"),
        (pod(owner=("DaemonSet", "agent")), "belongs to one node"),
        (pod(node="n"), "on Node n (host pi-1)"),
    ],
)
def test_a_pod_that_kpssh_does_not_answer_is_told_why(subject, words):
    assert words in why_pod(busy(subject), subject).summary


def test_a_host_says_why_it_is_joined_or_unhealthy():
    now = busy(pools=[pool(disruption={"consolidateAfter": "Never"})])
    kept, ill = (dict(why_host(now, find_host(now.snapshot, name)).details) for name in ("n", "pi-10"))
    assert "consolidateAfter: Never" in kept["Kept"] and "default/running" in kept["Node"]
    assert ill["Health"].startswith("ClockSkew") and "unhealthy" in ill["Pool"]


def test_an_unknown_or_ambiguous_name_is_answered_with_the_choices():
    snapshot = busy(pod("web"), pod("web", namespace="shop")).snapshot
    assert find_pod(snapshot, "shop/web") == find_pod(snapshot, "web", "shop")
    with pytest.raises(KpsshError, match="pod/default/web or pod/shop/web"):
        find_pod(snapshot, "web")
    with pytest.raises(KpsshError, match="did you mean pi-2"):
        find_host(snapshot, "pi2")


def test_coredns_is_at_risk_only_on_a_host_that_sleeps_and_that_it_tolerates():
    dns = [pod(labels={"k8s-app": "kube-dns"}, node="elsewhere", owner=("ReplicaSet", "coredns-7f"))]
    tainted = [pool(taints=[{"key": names.POOL_TAINT, "effect": "NoSchedule"}])]
    cases = [
        {"hosts": [sleeping_host()]},
        {"hosts": [host()]},
        {"hosts": [sleeping_host()], "pools": tainted},
    ]
    assert [len(list(resources.essentials(scene(pods=dns, **each).snapshot))) for each in cases] == [1, 0, 0]


def test_kpssh_is_at_risk_even_on_a_host_that_has_not_been_probed():
    own = [pod(labels={"app.kubernetes.io/name": "kpssh"}, node="elsewhere")]
    new = host("new", capacity=None, status={"state": "Pending", "conditions": []})
    (finding,) = resources.essentials(scene(pods=own, hosts=[new]).snapshot)
    assert "can land on new" in finding.problem


def test_only_our_old_unanswered_certificate_requests_count():
    def request(age=60, groups=(names.BOOTSTRAP_GROUP,), user="token", signer="client-kubelet", **status):
        metadata = {"name": "csr", "creationTimestamp": (NOW - timedelta(seconds=age)).isoformat()}
        return {
            "metadata": metadata,
            "spec": {"groups": groups, "username": user, "signerName": signer},
            "status": status,
        }

    approved = [{"type": "Approved"}]
    fine = [request(age=1), request(groups=()), request(conditions=approved, certificate="x")]
    stuck = [request(conditions=approved), request(groups=(), user="system:node:n", signer="kubelet-serving")]
    assert list(stuck_requests(fine, busy().snapshot)) == []
    unsigned, serving = stuck_requests(stuck, busy().snapshot)
    assert "not signed" in unsigned.problem and "kubectl certificate approve csr" in serving.fix


@pytest.mark.parametrize(
    ("known", "lacking"), [("observed_arch", "size"), ("observed_capacity", "architecture")]
)
def test_doctor_names_what_is_unknown_of_a_restored_sleeper(known, lacking):
    asleep = sleeping_host("pi")
    probed = {"observed_arch": "arm64", "observed_capacity": {"cpu": "4", "memory": "8Gi"}}
    forgotten = dict.fromkeys(probed) | {known: probed[known]}
    asleep = asleep.but(spec=asleep.spec.but(capacity=None), status=asleep.status.but(**forgotten))
    (finding,) = resources.hosts([asleep], Snapshot(NOW))
    assert lacking in finding.problem and finding.fix.startswith("kpssh host wake pi")


def test_pods_that_are_not_kpsshs_to_answer_are_listed_apart():
    gated = pod("gated", status={"conditions": []}, schedulingGates=[{"name": "quota"}])
    view = fleet_view(busy(gated, pod("agent", owner=("DaemonSet", "agent")), pod("next", cpu=2)))
    assert [each["pod"] for each in view["pendingPods"]] == ["default/next"]
    agent, held = view["otherPendingPods"]
    assert "DaemonSet" in agent["reason"] and "gate quota" in held["reason"]


@pytest.mark.parametrize(
    ("wishes", "said"),
    [
        ({"nodeSelector": {names.ARCH: "amd46"}}, f"without the label {names.ARCH}=amd46"),
        ({"nodeSelector": {names.ARCH: "amd46"}}, f"usable hosts have {names.ARCH}=amd64"),
        ({"nodeSelector": {"dsik": "ssd"}}, "no usable host has a label dsik"),
        ({"cpu": 9}, "it requests 9 of cpu, and no usable host offers more than 4"),
    ],
)
def test_a_pod_that_a_joined_host_with_room_refuses_is_told_the_real_reason(wishes, said):
    (waiting,) = fleet_view(busy(pod("odd", **{"cpu": "100m"} | wishes)))["pendingPods"]
    assert said in waiting["reason"] and "in use" not in waiting["reason"]


def test_the_fix_for_a_failed_script_is_a_fix_and_a_misspelt_var_is_named():
    backoff = {"until": NOW + timedelta(minutes=1), "reason": "JoinFailed", "message": "E: a; b: c"}
    ready = {"type": "Ready", "status": "False", "reason": "JoinFailed", "message": "E: a; the next attempt"}
    failed = host(status={"state": "Unhealthy", "conditions": [ready], "backoff": backoff})
    (finding,) = resources.hosts([failed], Snapshot(NOW))
    assert finding.problem.endswith("E: a; b: c") and finding.fix.startswith("mend that")
    profile = SSHJoinProfile.model_validate(shipped.manifest("tls-bootstrap"))
    (slip,) = misspelt_vars(profile, ["k8sminor", "k8sMinor", "ownVar"])
    assert slip.endswith("no var k8sminor; did you mean k8sMinor?")
    with pytest.raises(KpsshError, match="did you mean SSHHost"):
        Objects([Document("f", {"apiVersion": names.API_VERSION, "kind": "SSHHots"})])
