"""What counts as drift, and how drifted nodes are rolled."""

from datetime import timedelta

import pytest

from kpssh.api import names
from kpssh.api.profile import SSHJoinProfile
from kpssh.planner.disruption.drift import drift, restamps
from kpssh.planner.disruption.rollout import drifted_nodes
from kpssh.planner.disruption.static import shortfall, static_launches, surplus
from kpssh.planner.plan import plan
from kpssh.provider.nodeclaim.launch import class_stamp, pool_stamp
from tests.support import builders as b
from tests.support.fleets import (
    EARLIER,
    OWNER,
    commands,
    disruption_budget,
    notes,
    pool,
    serving,
    snapshot,
    view,
)

PROTECTED = {names.DO_NOT_DISRUPT: "true"}
TAINTS = [{"key": "a", "effect": "NoSchedule"}, {"key": "b", "effect": "NoSchedule"}]


def profile(version="1", join="true"):
    spec = {"version": version, "scripts": {"join": join, "leave": "true"}}
    return SSHJoinProfile.model_validate({"metadata": {"name": "profile"}, "spec": spec})


def stamped(born=EARLIER, status=None, **annotations):
    stamps = pool_stamp(pool(taints=TAINTS)) | class_stamp(b.node_class()) | annotations
    labels = {names.ARCH: "amd64", names.INSTANCE_TYPE: "default"}
    meta = {"annotations": stamps, "creationTimestamp": born}
    return b.claim(labels=labels, meta=meta, status={"imageID": "profile@1", **(status or {})})


def reason(claim=None, **changes):
    same = {"pool": pool(taints=TAINTS), "node_class": b.node_class(), "profile": profile(), "host": b.host()}
    found = drift(claim or stamped(), now=b.NOW, **same | changes)
    return found and found[0]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"pool": pool(taints=TAINTS[::-1], nodes="1", weight=5, limits={"cpu": "1"})}, None),
        ({"pool": pool(taints=TAINTS[:1])}, "NodePoolDrifted"),
        (
            {"pool": pool(taints=TAINTS, requirements=[b.expression(names.ARCH, "In", "amd64", "arm64")])},
            None,
        ),
        (
            {"pool": pool(taints=TAINTS, requirements=[b.expression(names.ARCH, "In", "arm64")])},
            "RequirementsDrifted",
        ),
        ({"node_class": b.node_class(price_per_cpu_hour="1")}, None),
        ({"node_class": b.node_class(vars={"a": "b"})}, "NodeClassDrift"),
        ({"profile": profile(join="echo edited")}, None),
        ({"profile": profile("2")}, "ProfileDrift"),
        ({"node_class": None, "profile": None, "host": None}, None),
        ({"host": b.host(labels={names.HOST_CLASS: "other"})}, "InstanceTypeNotFound"),
        ({"host": b.host(labels={names.HOST_CLASS: "other"}), "claim": stamped(born=b.NOW)}, None),
    ],
)
def test_only_what_a_node_cannot_take_on_drifts_it(changes, expected):
    assert reason(**changes) == expected


def test_a_hash_of_another_version_is_restamped_unless_the_claim_had_drifted():
    old = {names.NODE_POOL_HASH: "123", names.NODE_POOL_HASH_VERSION: "v3"}
    assert reason(stamped(**old)) is None
    assert restamps(stamped(**old), pool(), b.node_class()) == pool_stamp(pool())
    drifted = stamped(status={"conditions": [{"type": "Drifted", "status": "True"}]}, **old)
    assert restamps(drifted, pool(), b.node_class()) == {names.NODE_POOL_HASH_VERSION: names.HASH_VERSION}


def drifted(name, *pods, **rest):
    return serving(name, *pods, holds=["Drifted"], **rest)


def roll(*objects):
    """The nodes that go, the hosts that come, and whether the drain is first. Or else what is said."""
    found = list(drifted_nodes(view(*objects)))
    return (*commands(found)[0], found[-1].in_place) if commands(found) else notes(found)


def test_an_empty_node_goes_first_and_is_not_replaced():
    assert roll(drifted("a", 3), drifted("b"), b.host("spare")) == (["b"], [], False)


def test_spares_join_first_at_any_price_and_in_any_number():
    assert roll(drifted("a", 3), b.host("huge", 64)) == (["a"], ["huge"], False)
    assert roll(drifted("a", 1.5, 1.5), b.host("x", 2), b.host("y", 2)) == (["a"], ["x", "y"], False)


@pytest.mark.parametrize(
    "others",
    [[], [b.host(cpu=1)], [b.host(), pool(limits={"nodes": "1"})], [pool(replicas=1)]],
)
def test_with_no_spare_to_be_had_the_host_rejoins_in_place(others):
    assert roll(drifted("a", 3), *others) == (["a"], ["a"], True)


def test_a_spare_that_sleeps_is_woken_before_the_drain():
    assert "to wake and take its pods" in roll(drifted("a", 3), b.sleeping_host())["a"]


def test_a_node_is_not_drained_if_its_host_could_not_come_back():
    arm = pool(requirements=[b.expression(names.ARCH, "In", "arm64")])
    assert "no place" in roll(drifted("a", 3), arm)["a"]


@pytest.mark.parametrize("pools", [[], [pool(replicas=1)]])
def test_a_drain_that_a_budget_would_never_let_end_is_not_begun(pools):
    web = b.pods(2, "web", 1.5, node="a", owner=OWNER)
    assert "default/web lets fewer" in roll(drifted("a", *web), disruption_budget("web", 1), pools)["a"]
    assert roll(drifted("a", *web), disruption_budget("web", 2), pools) == (["a"], ["a"], True)
    timed = drifted("a", *web, claim={"termination_grace_period": "1m"})
    assert roll(timed, disruption_budget("web", 1), pools) == (["a"], ["a"], True)


def test_a_static_node_is_replaced_only_by_a_host_that_holds_its_pods():
    state = drifted("a", 3), pool(replicas=1), b.host("small", 1)
    assert roll(*state) == (["a"], ["a"], True)
    assert roll(*state, b.host("large", 8)) == (["a"], ["large"], False)
    assert roll(drifted("a"), *state[1:]) == (["a"], ["small"], False)


def test_a_grace_period_overrides_pods_but_not_the_node():
    pods = b.pod(cpu=3, annotations=PROTECTED, labels={"app": "web"}), disruption_budget("web", 0)
    timed = {"termination_grace_period": "1m"}
    assert names.DO_NOT_DISRUPT in roll(drifted("a", pods[0]), pods[1])["a"]
    assert roll(drifted("a", pods[0], claim=timed), pods[1]) == (["a"], ["a"], True)
    assert "its Node has" in roll(drifted("a", 3, claim=timed, node={"annotations": PROTECTED}))["a"]


def test_a_failed_rejoin_pauses_the_roll_but_an_old_failure_or_a_parked_host_does_not():
    def failed(until, **rest):
        backoff = {"until": until, "reason": "JoinFailed", "generation": 1}
        record = {"profile": "profile", "nodePool": "default"}
        return b.host(
            "x", status={"state": "Unhealthy", "backoff": backoff, "lastMembership": record}, **rest
        )

    assert "host x has failed to join" in roll(drifted("a", 3), failed(b.NOW))["a"]
    for harmless in (
        failed(EARLIER - timedelta(days=1)),
        failed(b.NOW, annotations={names.MAINTENANCE: "y"}),
    ):
        assert roll(drifted("a", 3), harmless) == (["a"], ["a"], True)
    stuck = b.host("x", status={"state": "Unhealthy", "membership": {"profile": "p", "nodePool": "default"}})
    assert "failed to leave" in roll(drifted("a", 3), stuck)["a"]
    assert "finish joining" in roll(drifted("a", 3), b.claim("joining"))["a"]


def test_the_planner_counts_on_a_host_that_rejoins_in_place():
    draining = serving("a", 3, claim={"meta": {"deletionTimestamp": b.NOW}})
    successor = b.claim("next", meta={"annotations": {names.SUCCEEDS: "a", names.HOST: "a"}})
    made = plan(snapshot(draining, successor, b.sleeping_host()))
    assert (list(made.placed.values()), made.launches, made.unschedulable) == (["a"], [], [])


def test_a_static_pool_takes_awake_hosts_before_it_wakes_any():
    static = pool(replicas=2)
    state = snapshot(static, b.sleeping_host("asleep", 1), b.host("awake", 8), b.sleeping_host("dear", 8))
    found = [(each.offer.host.name, each.wake, each.offer.pool) for each in static_launches(state, static, 2)]
    assert found == [("awake", False, static), ("asleep", True, static)]


def test_a_replacement_and_its_predecessor_are_one_replica():
    marked = b.claim("old", status={"conditions": [{"type": "DisruptionReason", "status": "True"}]})
    claims = [marked, b.claim("new", meta={"annotations": {names.REPLACES: "old"}})]
    assert shortfall(pool(replicas=1), [b.claim("old"), claims[1]]) == -1  # it was called off
    assert [shortfall(pool(replicas=count), claims) for count in (0, 1, 3)] == [-1, 0, 2]
    assert shortfall(pool(replicas=5, limits={"nodes": "3"}), claims) == 1


def test_a_static_pool_shrinks_by_what_hurts_least():
    none = pool(replicas=0)
    nodes = serving("a", b.pod(annotations=PROTECTED)), serving("b", 1, 1), serving("c", 1), serving("d")
    assert [each.name for each in surplus(view(none, *nodes, b.claim("e")), none)] == list("edcba")
