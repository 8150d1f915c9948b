"""The fleet's view, `why`, and the doctor's pure checks."""

from datetime import timedelta

import pytest

from kpssh.api import names
from kpssh.api.errors import KpsshError
from kpssh.console.dashboard.history import History
from kpssh.console.doctor import resources
from kpssh.console.doctor.joining import stuck_requests
from kpssh.console.snapshot import FleetSnapshot
from kpssh.console.view import fleet_view
from kpssh.console.why import find_host, find_pod, why_host, why_pod
from kpssh.planner.state.snapshot import Snapshot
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
    return FleetSnapshot(snapshot, running, {each.name: 0.08 for each in snapshot.hosts}, billed)


def busy(*pending, **fields):
    power = {"deviceRef": {"name": "poe"}, "outlet": 1, "policy": "OnDemand", "idleWatts": 2.5}
    joined = {
        "nodeName": "n",
        "providerID": "kpssh://kpssh-system/pi-1",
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


def test_history_keeps_changes_of_phase_for_a_day():
    history, hour = History(), timedelta(hours=1)
    for hours, each in ((0, host("a")), (1, host("a")), (2, sleeping_host("a")), (3, host("a"))):
        history.record(None, each, NOW + hours * hour)
    assert [phase for _, phase in history.timelines(NOW + 4 * hour)["a"]] == ["Idle", "Asleep", "Idle"]
    assert [phase for _, phase in history.timelines(NOW + 26.5 * hour)["a"]] == ["Asleep", "Idle"]
    history.record(host("a"), None, NOW)
    assert history.timelines(NOW) == {}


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
