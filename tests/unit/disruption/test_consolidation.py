"""Which nodes consolidation removes, and what it says of the rest."""

import random
from datetime import timedelta

import pytest

from kpssh.api import names
from kpssh.api.karpenter import NodeOverlay
from kpssh.planner.disruption.consolidation import Consolidation
from kpssh.planner.disruption.emptiness import empty_nodes
from kpssh.planner.disruption.flapping import back_off_flapping
from kpssh.planner.disruption.view import Command
from kpssh.planner.disruption.why import why_kept
from tests.support import builders as b
from tests.support.fleets import OWNER, commands, disruption_budget, notes, pool, serving, snapshot, view

PROTECTED = {names.DO_NOT_DISRUPT: "true"}
WEB = "ReplicaSet default/web"


def search(*objects, **memory):
    return list(Consolidation(view(*objects, **memory)).search())


def emptied(*objects, **memory):
    return [nodes[0] for nodes, _ in commands(empty_nodes(view(*objects, **memory)))]


def test_daemons_helpers_and_ending_pods_leave_a_node_empty():
    helpers = b.node_class(ignore_pods={"matchLabels": {"app": "helper"}})
    ending = {"deletionTimestamp": b.NOW}
    assert emptied(
        helpers,
        disruption_budget("helper", 0),
        serving("a", b.pod(owner=("DaemonSet", "d")), b.pod(labels={"app": "helper"}), b.pod(meta=ending)),
        serving("busy", 1),
        serving("stateful", b.pod(owner=("StatefulSet", "s"), meta=ending)),
    ) == ["a"]


def test_the_dearest_empty_nodes_go_first_within_the_budget():
    assert emptied(pool(nodes="2"), serving("a", cpu=1), serving("b", cpu=8), serving("c", cpu=2)) == [
        "b",
        "c",
    ]


def test_consolidate_after_runs_from_the_last_pod_event():
    patient, recent = pool(after="30s"), b.NOW - timedelta(seconds=29)
    assert emptied(patient, serving("a"), serving("b"), pod_events={"b": recent}) == ["a"]
    assert view(patient, serving("b"), pod_events={"b": recent}).next_change() == b.NOW + timedelta(seconds=1)
    assert emptied(pool(after="Never"), serving("a")) == emptied(pool(replicas=1), serving("a")) == []


def test_an_empty_node_is_kept_for_the_pods_that_are_coming_to_it():
    assert emptied(serving("a"), awaited={"a"}) == []
    assert emptied(serving("a"), serving("b"), b.pod(status={"nominatedNodeName": "a"})) == ["b"]
    replacement = serving("new", claim={"meta": {"annotations": {names.REPLACES: "old"}}})
    assert emptied(replacement, serving("old", 1, holds=["DisruptionReason"])) == []
    assert emptied(replacement, serving("old", 1)) == ["new"]


def test_another_providers_node_is_a_target_and_never_a_candidate():
    foreign = {"nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}}
    theirs = serving("theirs", claim=foreign)[1:]
    assert emptied(theirs) == []
    assert commands(search(theirs, serving("a", 1))) == [(["a"], [])]


def test_thin_nodes_merge_onto_one_of_themselves_though_a_spare_is_as_cheap():
    ((going, coming),) = commands(search(serving("a", 1), serving("b", 1), serving("c", 1), b.host("spare")))
    assert (len(going), coming) == (2, [])


def test_two_nodes_give_way_to_one_that_costs_less_than_both():
    found = search(serving("a", 2.5), serving("b", 2.5), b.host("six", 6), b.host("eight", 8))
    assert commands(found) == [(["a", "b"], ["six"])]


def test_an_immovable_node_does_not_stop_the_others_from_going_together():
    pinned = b.pod(cpu=1, node_selector={names.HOSTNAME: "big"})
    found = search(serving("big", pinned, cpu=16), serving("a", 1), serving("b", 1))
    assert commands(found) == [(["a", "b"], [])]


def test_no_more_go_than_the_budget_allows():
    ((going, _),) = commands(search(pool(nodes="2"), *(serving(name, 0.1) for name in "abcde")))
    assert len(going) == 2


@pytest.mark.parametrize(
    ("others", "said"),
    [
        ([b.host("same", 4)], "do not all fit"),
        ([b.sleeping_host("asleep", 2)], "do not all fit"),
        ([b.host("small", 2), pool(limits={"cpu": "5"})], "limits"),
        (
            [
                b.host("small", 2),
                pool(policy="Balanced"),
                serving("dear", b.pod(annotations=PROTECTED, cpu=64), cpu=64),
            ],
            "Balanced",
        ),
    ],
)
def test_a_replacement_must_be_cheaper_awake_within_limits_and_worth_it(others, said):
    assert commands(search(serving("a", 1), b.host("small", 2))) == [(["a"], ["small"])]
    found = search(serving("a", 1), *others)
    assert commands(found) == [] and said in notes(found)["a"]


def test_a_host_in_personal_use_is_not_joined_to_save_money():
    personal = {"conditions": [b.READY, {"type": "InPersonalUse", "status": "True"}]}
    assert commands(search(serving("a", 1), b.host("small", 2, status=personal))) == []


def test_a_pool_of_lower_weight_replaces_nothing():
    def only(name, weight):
        return pool(name, weight=weight, requirements=[b.expression(names.INSTANCE_TYPE, "In", name)])

    cheap = b.host("cheap", 2, labels={names.HOST_CLASS: "other"})
    assert "lower weight" in notes(search(only("default", 10), only("other", 1), serving("a", 1), cheap))["a"]
    assert commands(search(only("default", 1), only("other", 10), serving("a", 1), cheap)) == [
        (["a"], ["cheap"])
    ]


def test_an_overlay_decides_what_is_cheaper():
    spec = {"requirements": [b.expression(names.INSTANCE_TYPE, "In", "paid-for")], "price": "0"}
    overlay = NodeOverlay.model_validate({"metadata": {"name": "free"}, "spec": spec})
    big = b.host("big", 16, labels={names.HOST_CLASS: "paid-for"})
    assert commands(search(serving("a", 1), big, overlay)) == [(["a"], ["big"])]


def test_when_empty_moves_no_pod():
    assert search(pool(policy="WhenEmpty"), serving("a", 1), serving("b", 1)) == []


def test_pods_are_not_moved_onto_a_node_that_is_unsettled_or_about_to_go():
    assert commands(search(pool(after="1m"), serving("a", 1), serving("b", 1), pod_events={"b": b.NOW})) == []
    assert commands(search(serving("a", 1), serving("empty"))) == []


def test_room_that_a_running_command_needs_is_not_promised_again():
    target = serving("target", b.pod(cpu=1, annotations=PROTECTED))
    assert commands(search(target, serving("a", 2))) == [(["a"], [])]
    assert commands(search(target, serving("a", 2), serving("going", 2), underway={"going"})) == []


@pytest.mark.parametrize(("other", "fits"), [(1, True), (2, False), (3.75, True)])
def test_a_command_is_not_called_off_for_another_that_has_no_room_in_any_case(other, fits):
    marked = {"holds": ["DisruptionReason"]}
    target = serving("target", b.pod(cpu=0.5, annotations=PROTECTED))
    seen = view(target, serving("a", 2, **marked), serving("other", other, **marked), b.host("spare"))

    assert seen.launches_for([seen.candidates["a"]]) == ([] if fits else None)


def test_a_drain_holds_up_the_next_consolidation_but_not_for_ever():
    def draining(seconds):
        return serving("old", claim={"meta": {"deletionTimestamp": b.NOW - timedelta(seconds=seconds)}})

    assert search(draining(5), serving("a", 1), serving("b", 1)) == []
    assert commands(search(draining(61), serving("a", 1), serving("b", 1)))


def test_a_consolidation_that_bounced_waits_for_the_workload_to_change():
    tight = serving("a", 1, 1), serving("b", 3), serving("c", 3)
    grown = *tight, serving("d", 4)
    first = back_off_flapping(None, {WEB: 4}, b.NOW)
    assert commands(search(*tight)) == [(["a"], [])]
    assert commands(search(*tight, flap_backoffs={WEB: first})) == []
    assert commands(search(*grown, flap_backoffs={WEB: first}))
    again = back_off_flapping(first, {WEB: 4}, b.NOW)
    assert commands(search(*grown, flap_backoffs={WEB: again})) == []


def test_after_one_flap_pods_still_move_to_a_node_that_has_room_for_them_all():
    fleet = serving("a", 2, 1), serving("b", 2, 1), serving("c", 3), serving("large", 5, cpu=10)
    first = back_off_flapping(None, {WEB: 6}, b.NOW)
    assert [len(nodes) for nodes, _ in commands(search(*fleet, flap_backoffs={WEB: first}))] == [1]
    assert commands(search(*fleet, flap_backoffs={WEB: back_off_flapping(first, {WEB: 6}, b.NOW)})) == []


def test_after_a_flap_room_on_a_node_that_the_pods_cannot_use_does_not_count():
    tainted = b.node("large", 10, taints=[{"key": "team", "effect": "NoSchedule"}])
    fleet = serving("a", 1, 1), serving("b", 3), serving("c", 3)
    backoffs = {WEB: back_off_flapping(None, {WEB: 4}, b.NOW)}
    assert commands(search(*fleet, tainted, flap_backoffs=backoffs)) == []
    assert commands(search(*fleet, b.node("large", 10), flap_backoffs=backoffs))

    web = [b.pod(cpu=1, owner=OWNER, labels={"app": "web"}) for _ in range(2)]
    repelling = b.node("large", 10), b.pod(node="large", affinity=b.apart(b.term("web")))
    fleet = serving("a", *web), serving("b", b.pod(cpu=3)), serving("c", b.pod(cpu=3)), *repelling
    assert commands(search(*fleet)) == [(["a"], [])]
    assert commands(search(*fleet, flap_backoffs={WEB: back_off_flapping(None, {WEB: 2}, b.NOW)})) == []


def test_a_flap_is_forgotten_with_time_only_if_the_workload_has_changed():
    first, next_night = back_off_flapping(None, {WEB: 4}, b.NOW), b.NOW + timedelta(days=1)
    assert back_off_flapping(first, {WEB: 4}, next_night).strikes == 1
    assert back_off_flapping(first, {WEB: 5}, next_night).strikes == 0


def test_a_command_from_an_older_view_is_checked_again():
    command = next(each for each in search(serving("a", 1), serving("b", 1)) if isinstance(each, Command))
    name = command.candidates[0].name
    assert view(serving("a", 1), serving("b", 1)).permits(command)
    assert not view(serving("a", 1), serving("b", 1), awaited={name}).permits(command)
    assert not view(pool(nodes="0"), serving("a", 1), serving("b", 1)).permits(command)
    assert not view().permits(command)


@pytest.mark.parametrize("seed", range(60))
def test_any_command_saves_money_keeps_the_budget_and_leaves_room(seed):
    rng = random.Random(seed)
    sizes = {f"n{at}": rng.choice([2, 4, 8]) for at in range(rng.randint(2, 9))}
    loads = {
        name: [rng.choice([0.25, 0.5]) for _ in range(rng.randint(1, 2 * cpu))] for name, cpu in sizes.items()
    }
    spares = {f"s{at}": rng.choice([1, 2, 4, 8]) for at in range(rng.randint(0, 3))}
    budget, pinned = rng.randint(1, 4), rng.choice(sorted(sizes))
    nodes = [
        serving(name, *loads[name], cpu=cpu, node={"annotations": PROTECTED} if name == pinned else None)
        for name, cpu in sizes.items()
    ]
    found = search(pool(nodes=str(budget)), *nodes, *(b.host(name, cpu) for name, cpu in spares.items()))

    if not commands(found):
        assert notes(found).keys() == sizes.keys()
        return
    ((going, coming),) = commands(found)
    gained, lost = sum(spares[name] for name in coming), sum(sizes[name] for name in going)
    assert len(going) <= budget and len(coming) <= 1 and pinned not in going and gained < lost
    assert sum(map(sum, loads.values())) <= sum(sizes.values()) - lost + gained


def web(**rest):
    return b.pod("web", labels={"app": "web"}, owner=OWNER, **rest)


@pytest.mark.parametrize(
    ("objects", "said"),
    [
        ([serving("a")], "nothing keeps it (Empty)"),
        ([serving("a"), b.pod(cpu=1)], "on their way"),
        ([serving("a"), pool(after="Never")], "Never"),
        ([serving("a"), pool(after="3h")], "may leave at 2026-01-01T01:00:00Z"),
        ([serving("a"), pool(replicas=1)], "static"),
        ([serving("a"), pool(nodes="0")], "budgets of NodePool default"),
        ([serving("a", pool="")], "no NodePool"),
        ([serving("a", node={"annotations": PROTECTED})], "its Node has"),
        ([serving("a", host={"status": {"conditions": []}})], "does not answer SSH"),
        ([serving("a", web()), pool(policy="WhenEmpty")], "runs pod default/web"),
        ([serving("a", web())], "do not all fit"),
        ([serving("a", web(annotations=PROTECTED))], "pod default/web has"),
        (
            [serving("a", web(annotations={names.DO_NOT_DISRUPT: "1h"}, status={"startTime": b.NOW}))],
            "pod default/web has",
        ),
        ([serving("a", web()), disruption_budget("web", 0)], "PodDisruptionBudget default/web"),
        ([serving("a", web()), disruption_budget("web", 1), disruption_budget("web", 1, "too")], "several"),
        (
            [serving("a", web()), disruption_budget("web", 0, unhealthyPodEvictionPolicy="AlwaysAllow")],
            "do not all fit",
        ),
    ],
)
def test_a_node_that_stays_says_why(objects, said):
    state = snapshot(*objects)
    assert said in why_kept(state, state.claims[0])


def test_a_cordon_is_named_though_a_pod_waits_for_the_node():
    """A young Node's cordon counts as temporary, so a pod that was drained from it waits for it."""
    host, claim, node = serving("a")
    cordoned = node.but(spec=node.spec.but(unschedulable=True))
    (note,) = empty_nodes(view(host, claim, cordoned, awaited={"a"}))
    assert (note.event, note.message) == ("DisruptionBlocked", "someone has cordoned it")


def test_nothing_goes_in_a_segment_that_no_provider_serves():
    state = snapshot(serving("a", host={"labels": {names.SEGMENT: "shed"}}), dead_segments={"shed"})
    assert "segment 'shed'" in why_kept(state, state.claims[0])


@pytest.mark.parametrize("key", [names.ZONE, names.HOSTNAME])
@pytest.mark.parametrize(("skew", "removed"), [(1, 0), (2, 1)])
def test_a_required_spread_keeps_the_domains_that_it_needs(key, skew, removed):
    pods = b.pods(2, "web", node="any", owner=OWNER, topology_spread_constraints=[b.spread("web", key, skew)])
    nodes = [
        serving(name, pod, claim={"labels": {names.ZONE: name}}) for name, pod in zip("ab", pods, strict=True)
    ]
    assert len(commands(search(*nodes))) == removed
