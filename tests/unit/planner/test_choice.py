"""Which hosts are launched, through which pool."""

from dataclasses import replace
from datetime import timedelta

import pytest

from kpssh.api import names
from kpssh.api.karpenter import NodeOverlay
from kpssh.api.power import PowerDevice
from kpssh.api.profile import SSHJoinProfile
from kpssh.planner.plan import plan
from kpssh.planner.state.offers import may_get_offer, offer, offer_for_claim
from kpssh.planner.state.pools import pool_fault
from tests.support import builders as b
from tests.support.planning import joined, launched, reasons, snapshot

GPU = {"example.com/gpu": 1}
LATER, EARLIER = b.NOW + timedelta(minutes=1), b.NOW - timedelta(minutes=1)
PROFILE = SSHJoinProfile(metadata={"name": "profile"}, spec={"scripts": {"join": "true", "leave": "true"}})
WARM = {"installedProfile": "profile@1"}
PERSONAL = {"conditions": [b.READY, {"type": "InPersonalUse", "status": "True"}]}


def backoff(until, **rest):
    return {"backoff": {"until": until, "reason": "JoinFailed", "generation": 1, **rest}}


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        (b.host("z", 4), b.host("a", 8)),
        (b.host("z", 16), b.sleeping_host("a", 2)),
        (b.sleeping_host("z", 16, status={"power": {"state": "Booting"}}), b.sleeping_host("a", 2)),
        (b.sleeping_host("z", 16, extra=GPU), b.host("a", 2, status=WARM | PERSONAL)),
        (b.host("z", 16), b.host("a", 2, extra=GPU)),
        (b.host("z", 2), b.host("a", 4, status=WARM)),
        (b.host("z", status=WARM), b.host("a")),
        (b.host("z"), b.host("a", status=WARM | backoff(EARLIER))),
        (b.host("z", status={"lastUsedTime": EARLIER}), b.host("a", status={"lastUsedTime": b.NOW})),
    ],
    ids=[
        "cheap",
        "powered",
        "waking",
        "asleep-over-personal",
        "no-gpu",
        "price-over-warmth",
        "warm",
        "never-failed",
        "longest-unused",
    ],
)
def test_the_better_host_is_chosen(better, worse):
    assert list(launched(hosts=[worse, better], pods=[b.pod()], profiles=[PROFILE])) == ["z"]


def test_a_host_in_personal_use_is_taken_only_when_no_other_will_do():
    desktop, other, claim = b.host("desktop", 2, status=PERSONAL), b.host("other", 16), b.claim("by-hand")

    assert list(launched(hosts=[desktop], pods=[b.pod()])) == ["desktop"]
    assert offer_for_claim(claim, snapshot(hosts=[desktop, other])).host.name == "other"


def test_two_warm_hosts_beat_one_cold_host_of_the_same_price():
    hosts = [b.host("cold", 8), b.host("warm-1", 4, status=WARM), b.host("warm-2", 4, status=WARM)]

    assert set(launched(hosts=hosts, pods=b.pods(6, "web", 1), profiles=[PROFILE])) == {"warm-1", "warm-2"}


def test_the_one_host_that_a_pod_can_use_is_kept_for_it():
    hosts = [b.host("arm", 2, arch="arm64"), b.host("x86", 8)]
    pods = [b.pod("any", 1.5), b.pod("picky", 1, node_selector={names.ARCH: "arm64"})]

    assert launched(hosts=hosts, pods=pods) == {"arm": ["picky"], "x86": ["any"]}


def test_scarce_hosts_go_to_the_higher_priority_even_if_fewer_pods_run():
    pods = [*b.pods(3, "low", 1), b.pod("high", 3, priority=10)]

    assert launched(hosts=[b.host("only")], pods=pods) == {"only": ["high"]}


def pools_used(**fields):
    return {each.offer.host.name: each.offer.pool.name for each in plan(snapshot(**fields)).launches}


def test_the_heavier_pool_is_filled_to_its_limit_first_at_any_price():
    classes = [b.node_class(), b.node_class("dear", price_per_cpu_hour="9")]
    pools = [b.pool("light"), b.pool("heavy", node_class="dear", weight=5, limits={"nodes": 2})]

    used = pools_used(
        hosts=[b.host() for _ in range(4)], classes=classes, pools=pools, pods=b.pods(3, "web", 3)
    )

    assert sorted(used.values()) == ["heavy", "heavy", "light"]


def test_a_tie_of_weights_goes_to_the_last_name():
    assert pools_used(hosts=[b.host("h")], pools=[b.pool("b"), b.pool("a")], pods=[b.pod()]) == {"h": "b"}


def test_limits_count_the_capacity_of_every_claim_that_is_not_deleting():
    hosts = [b.host(name) for name in "abcde"]
    claims = [b.claim(host="a"), b.claim(host="b", meta={"deletionTimestamp": b.NOW})]
    fields = {
        "hosts": hosts,
        "claims": claims,
        "pools": [b.pool(limits={"cpu": 11})],
        "pods": b.pods(3, "web", 3),
    }

    assert list(launched(**fields)) == ["c"]
    assert list(reasons(**fields).values()) == [
        "InsufficientCapacity: 3 hosts in use, 2 over the cpu limit of NodePool default"
    ]


@pytest.mark.parametrize(
    ("pool", "node_class", "why"),
    [
        (b.pool(replicas=1), b.node_class(), "it is static"),
        (b.pool(meta={"deletionTimestamp": b.NOW}), b.node_class(), "it is being deleted"),
        (b.pool(labels={names.NODE_POOL: "x"}), b.node_class(), "karpenter.sh/nodepool is reserved"),
        (b.pool(node_class="other"), b.node_class(), "SSHNodeClass other does not exist"),
        (b.pool(), b.node_class(status=backoff(LATER, generation=0)), "is backed off (JoinFailed)"),
        (b.pool(), b.node_class(status={"conditions": [{**b.READY, "status": "False"}]}), "is not ready"),
    ],
)
def test_an_unusable_pool_says_why(pool, node_class, why):
    (reason,) = reasons(hosts=[b.host()], pools=[pool], classes=[node_class], pods=[b.pod()]).values()

    assert reason.startswith("NoNodePool: NodePool default is unusable") and why in reason


def test_a_taint_may_appear_once_in_a_pool():
    taint = {"key": "a", "effect": "NoSchedule"}

    assert pool_fault(b.pool(taints=[taint], startup_taints=[taint | {"effect": "NoExecute"}])) is None
    assert "a:NoSchedule appears twice" in pool_fault(b.pool(taints=[taint], startup_taints=[taint]))


def test_the_reason_counts_what_rules_out_each_host():
    hosts = [
        *(b.host(status={"state": "InUse", "claimRef": {"name": f"c{n}"}}) for n in range(4)),
        *(b.host(memory="1Gi") for _ in range(2)),
        b.host(annotations={names.MAINTENANCE: ""}),
    ]

    assert reasons(hosts=hosts, pods=[b.pod("p", memory="2Gi")]) == {
        "p": "InsufficientCapacity: 4 hosts in use, 2 lack memory, 1 parked; "
        "it requests 2Gi of memory, and no usable host offers more than 0.707Gi"
    }


@pytest.mark.parametrize(
    ("host", "why"),
    [
        (b.host(status={"state": "Unhealthy"}), "unhealthy"),
        (b.host(status={"observedGeneration": 0}), "awaiting a probe"),
        (b.host(status=backoff(LATER, nodeClass="default")), "backed off"),
        (b.host(labels={names.SEGMENT: "far"}), "in a segment that no process serves"),
        (
            b.host(status={"learned": {"allocatable": {"cpu": "50m"}, "generation": 1}}),
            "lacks cpu; it requests 100m of cpu, and no usable host offers more than 50m",
        ),
        (b.sleeping_host(annotations={names.MAINTENANCE: "repair"}), "parked"),
        (b.sleeping_host(annotations={names.POWER_REQUEST: "sleep"}), "parked"),
        (b.sleeping_host(power={"deviceRef": {"name": "switch"}, "outlet": 1}), "parked"),
        (b.sleeping_host(status={"membership": {"profile": "p"}}), "parked"),
        (b.sleeping_host(status={"power": {"state": "Failed"}}), "with a power fault"),
        (b.sleeping_host(status=backoff(LATER)), "backed off"),
        (b.sleeping_host(capacity=None), "of unknown capacity"),
    ],
)
def test_a_host_that_cannot_be_launched_says_why(host, why):
    found = reasons(hosts=[host], pods=[b.pod("p")], dead_segments={"far"})

    assert found == {"p": f"InsufficientCapacity: 1 host {why}"}


def test_a_wanted_host_is_filled_first_and_counts_against_limits():
    wanted = b.sleeping_host("wanted", 8, status={"wanted": {"nodePool": "default", "deadline": LATER}})
    fields = {"hosts": [wanted, b.host("up", 8)], "pools": [b.pool(limits={"nodes": 1})]}

    (launch,) = plan(snapshot(pods=b.pods(2, "web", 5), **fields)).launches

    assert (launch.offer.host.name, launch.wake) == ("wanted", True)


def test_no_more_hosts_wake_than_their_device_can_feed():
    spec = {"driver": "webhook", "address": "http://127.0.0.1", "maxPowered": 2}
    device = PowerDevice.model_validate({"metadata": {"name": "switch"}, "spec": spec})
    hosts = [
        b.sleeping_host(),
        b.sleeping_host(),
        b.host(cpu=1, power={"deviceRef": {"name": "switch"}, "outlet": 2}),
    ]

    (reason,) = reasons(hosts=hosts, pods=b.pods(2, "web", 3), power_devices=[device]).values()

    assert "1 over the maxPowered limit of PowerDevice switch" in reason


def test_a_requirement_selects_by_a_label_that_hosts_have():
    hosts = [
        b.host("plain", 2),
        b.host("old", 4, node_labels={"gen": "3"}),
        b.host("new", 8, node_labels={"gen": "7"}),
    ]
    pools = [
        b.pool(
            requirements=[
                b.expression("gen", "Gte", "7"),
                b.expression("beta.kubernetes.io/os", "In", "linux"),
            ]
        )
    ]

    assert list(launched(hosts=hosts, pools=pools, pods=[b.pod()])) == ["new"]


def test_a_requirement_on_a_label_that_no_host_has_labels_the_node_as_its_pods_ask():
    pods = [b.pod(team, node_selector={"team": team}) for team in "abc"]
    pools = [b.pool(requirements=[b.expression("team", "In", "a", "b")])]

    result = plan(snapshot(hosts=[b.host() for _ in range(3)], pools=pools, pods=pods))

    assert {each.offer.labels["team"]: each.pods[0].name for each in result.launches} == {"a": "a", "b": "b"}
    assert [each.pod.name for each in result.unschedulable] == ["c"]


def test_a_host_that_contradicts_the_template_labels_is_not_in_the_pool():
    hosts = [b.host("hdd", 2, node_labels={"disk": "hdd"}), b.host("plain", 4)]

    assert list(launched(hosts=hosts, pools=[b.pool(labels={"disk": "ssd"})], pods=[b.pod()])) == ["plain"]


def test_min_values_needs_enough_kinds_of_host_to_fit_the_pod():
    hosts = [
        b.host(cpu=2, labels={names.HOST_CLASS: "small"}),
        b.host(cpu=8, labels={names.HOST_CLASS: "large"}),
    ]
    pools = [b.pool(requirements=[b.expression(names.INSTANCE_TYPE, "Exists") | {"minValues": 2}])]

    found = reasons(hosts=hosts, pools=pools, pods=[b.pod("either", 1), b.pod("large-only", 4)])

    assert list(found) == ["large-only"] and "misses minValues" in found["large-only"]


def overlay(name, weight=0, requirements=(), **spec):
    return NodeOverlay.model_validate(
        {"metadata": {"name": name}, "spec": {"requirements": requirements, "weight": weight, **spec}}
    )


@pytest.mark.parametrize(
    ("overlays", "price"),
    [
        ([overlay("a", price="1.5")], 1.5),
        ([overlay("a", priceAdjustment="-50%")], 0.04),
        ([overlay("a", priceAdjustment="-1")], 0),
        ([overlay("a", 2, priceAdjustment="+1"), overlay("b", 1, price="5")], 1.08),
        ([overlay("a", requirements=[b.expression(names.ARCH, "In", "arm64")], price="5")], 0.08),
    ],
)
def test_the_heaviest_matching_overlay_sets_the_price(overlays, price):
    assert offer(b.host(), b.node_class(), b.pool(), overlays).price == pytest.approx(price)


def test_an_overlay_adds_capacity():
    assert launched(
        hosts=[b.host("h")], pods=[b.pod("p", extra=GPU)], overlays=[overlay("a", capacity=GPU)]
    ) == {"h": ["p"]}


def test_a_claim_made_by_hand_gets_the_cheapest_free_host_that_fits():
    hosts = [
        b.host("tiny", 2),
        b.host("taken", 4),
        b.host("arm", 4, arch="arm64"),
        b.host("fits", 8),
        b.host("huge", 16),
    ]
    state = snapshot(hosts=hosts, claims=[b.claim(host="taken")])
    requirements = [b.expression(names.ARCH, "In", "amd64"), b.expression("team", "In", "a")]

    made = offer_for_claim(
        b.claim(pool=None, requirements=requirements, resources={"requests": {"cpu": 3}}), state
    )

    assert (made.host.name, made.labels["team"], made.pool) == ("fits", "a", None)
    assert offer_for_claim(b.claim(resources={"requests": {"cpu": 16}}), state) is None


@pytest.mark.parametrize(
    ("host", "worth_waiting"),
    [
        pytest.param({"status": {"state": "Pending"}}, True, id="new"),
        pytest.param({"cpu": 2, "status": {"observedGeneration": 0}}, True, id="edited"),
        pytest.param({"labels": {names.SEGMENT: "shed"}}, True, id="unserved"),
        pytest.param({"cpu": 2, "labels": {names.SEGMENT: "shed"}}, False, id="small"),
        pytest.param({"status": {"state": "Unhealthy"}}, False, id="unhealthy"),
        pytest.param({"status": {"state": "InUse", "observedGeneration": 0}}, False, id="busy"),
        pytest.param({"status": {"state": "Pending"}, "labels": {"lent": "yes"}}, False, id="unselected"),
        pytest.param(
            {"status": {"state": "Pending"}, "meta": {"deletionTimestamp": b.NOW}}, False, id="deleted"
        ),
        pytest.param(
            {"status": {"state": "Pending"}, "annotations": {names.MAINTENANCE: "x"}}, False, id="parked"
        ),
    ],
)
def test_a_claim_made_by_hand_waits_only_for_a_host_that_may_soon_fit(host, worth_waiting):
    node_class = b.node_class(
        hostSelector={"matchExpressions": [{"key": "lent", "operator": "DoesNotExist"}]}
    )
    state = snapshot(hosts=[b.host(**host)], classes=[node_class], dead_segments={"shed"})
    claim = b.claim(resources={"requests": {"cpu": 3}})

    assert offer_for_claim(claim, state) is None
    assert may_get_offer(claim, node_class, state) == worth_waiting


@pytest.mark.parametrize("running", [False, True], ids=["launched", "running"])
def test_a_host_in_use_is_no_reason_to_wait_for_a_pod_that_it_could_never_hold(running):
    state = snapshot(hosts=[b.host(cpu=4), b.host(cpu=8)], pods=[b.pod(cpu=3), b.pod(cpu=7)])
    if running:
        state = joined(state, plan(state), bind=True)
    late = [b.pod(f"of-{cpu}", cpu, priority=-1) for cpu in (2, 6, 9)]

    found = plan(replace(state, pods=[*state.pods, *late])).unschedulable

    assert {each.pod.name: each.reason.removeprefix("InsufficientCapacity: ") for each in found} == {
        "of-2": "2 hosts in use",
        "of-6": "1 host in use, 1 lacks cpu",
        "of-9": "2 hosts lack cpu; it requests 9 of cpu, and no usable host offers more than 7920m",
    }
