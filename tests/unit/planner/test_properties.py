"""No plan breaks a rule. The judge here is plain and slow, and shares no logic with the planner."""

from collections import Counter
from dataclasses import replace
from itertools import permutations
from random import Random
from typing import NamedTuple

import pytest

from kpssh.api import names
from kpssh.api.pod import Pod
from kpssh.api.values.quantity import amounts
from kpssh.planner.offline.workloads import PENDING
from kpssh.planner.plan import plan
from kpssh.planner.state.requests import as_admitted, pod_requests
from tests.support import builders as b
from tests.support import constraints
from tests.support.planning import claimed, joined, snapshot

SEEDS = range(120)
NAMESPACES = ("default", "default", "other")


class Place(NamedTuple):
    labels: dict
    taints: tuple
    room: dict
    pods: list


def workload(random, name, odds):
    model = Pod.model_validate(constraints.pod_manifest(random, name, NAMESPACES, odds))
    model = model.but(
        spec=as_admitted(model.spec, ()).but(priority=random.choice((0, 0, 0, 9))), status=PENDING
    )
    return [model.but(metadata=model.metadata.but(name=f"{name}-{n}")) for n in range(random.randint(1, 5))]


def random_snapshot(seed):
    """Half of them have nodes and bound pods, which an earlier plan put there."""
    random = Random(seed)
    odds = random.choice((0.1, 0.25))
    hosts = [
        random.choice((b.host, b.host, b.sleeping_host))(
            f"host-{n}",
            random.choice((2, 4, 8)),
            random.choice(("3Gi", "8Gi")),
            node_labels=constraints.node_labels(random),
            extra={constraints.GPU: 1} if random.random() < 0.2 else {},
        )
        for n in range(random.randint(2, 12))
    ]
    pools = [
        b.pool("plain", limits=random.choice(({}, {}, {"cpu": 12}, {"nodes": 3}))),
        b.pool("tainted", taints=[random.choice(constraints.TAINTS)], weight=random.choice((None, 10))),
    ]
    daemons = [b.daemon_set("agent", "200m", "100Mi", node_selector=random.choice(({}, {"disk": "ssd"})))]
    state = snapshot(hosts=hosts, pools=pools, daemon_sets=daemons)
    if seed % 2:
        state = replace(state, pods=[pod for n in range(2) for pod in workload(random, f"old-{n}", odds)])
        state = joined(state, plan(state), bind=True)
    new = [pod for n in range(random.randint(1, 6)) for pod in workload(random, f"new-{n}", odds)]
    return replace(state, pods=[*(pod for pod in state.pods if pod.spec.node_name), *new])


def places(state, result):
    pending = {pod.key: pod for pod in state.pods}
    found = []
    for node, claim in zip(state.nodes, state.claims, strict=True):
        pods = [pod for pod in state.pods if pod.spec.node_name == node.name]
        pods += [pending[key] for key, host in result.placed.items() if host == claim.host_name]
        found.append(Place(node.labels, node.spec.taints, amounts(node.status.allocatable), pods))
    for each in result.launches:
        labels = {**each.offer.labels, names.HOSTNAME: each.offer.host.name}
        found.append(
            Place(labels, each.offer.pool.spec.template.spec.taints, each.offer.allocatable, each.pods)
        )
    return found


def holds(expression, labels):
    value, values = labels.get(expression.key), expression.values
    return {
        "In": lambda: value in values,
        "NotIn": lambda: value not in values,
        "Exists": lambda: value is not None,
        "DoesNotExist": lambda: value is None,
        "Gt": lambda: value is not None and int(value) > int(values[0]),
        "Lt": lambda: value is not None and int(value) < int(values[0]),
    }[expression.operator]()


def selected(spec, place):
    required = spec.affinity.node_affinity.required
    return spec.node_selector.items() <= place.labels.items() and (
        required is None
        or any(
            all(holds(each, place.labels) for each in term.match_expressions)
            for term in required.node_selector_terms
        )
    )


def tolerated(spec, place):
    return all(spec.tolerates(taint) or taint.effect == "PreferNoSchedule" for taint in place.taints)


def alike(rule, owner, other):
    return rule.label_selector.matches(other.labels) and all(
        other.labels.get(key) == owner.labels[key] for key in rule.match_label_keys if key in owner.labels
    )


def covers(term, owner, other):
    if term.namespace_selector is not None:
        inside = term.namespace_selector.matches({"kubernetes.io/metadata.name": other.namespace})
    else:
        inside = other.namespace in (term.namespaces or [owner.namespace])
    unlike = all(
        other.labels.get(key) != owner.labels[key] for key in term.mismatch_label_keys if key in owner.labels
    )
    return inside and unlike and alike(term, owner, other)


def together(key, one, other):
    return key in one.labels and one.labels[key] == other.labels.get(key)


def clash(one, other):
    ports = [[port for port in pod.spec.containers[0].ports if port.host_port] for pod in (one, other)]
    return any(
        p.protocol == q.protocol and (p.host_ip == q.host_ip or {p.host_ip, q.host_ip} & {"", "0.0.0.0"})
        for p in ports[0]
        for q in ports[1]
    )


def check_affinity(pod, place, seated):
    """A pod that nothing it needs is near must be the first of its own kind."""
    terms = pod.spec.affinity.pod_affinity.required
    needed = [
        (other, at)
        for other, at in seated
        if other is not pod and all(covers(term, pod, other) for term in terms)
    ]
    assert all(term.topology_key in place.labels for term in terms)
    if not all(any(together(term.topology_key, place, at) for _, at in needed) for term in terms):
        assert all(covers(term, pod, pod) for term in terms)
        assert not any(
            other.spec.node_name for other, at in needed if any(t.topology_key in at.labels for t in terms)
        )


def check_spread(pod, place, everywhere, before):
    """Of the pods that share a rule, the last to enter a domain saw all the others there.

    Pods without the rule may have come at any time, so they count only in the planner's favour. So do
    hosts launched for other pods, which may have joined later.
    """
    rules = pod.spec.topology_spread_constraints
    for rule in rules:
        assert rule.topology_key in place.labels
        sure, possible, known = Counter(), Counter(), set()
        for at in everywhere:
            if (
                all(each.topology_key in at.labels for each in rules)
                and (rule.node_affinity_policy == "Ignore" or selected(pod.spec, at))
                and (rule.node_taints_policy == "Ignore" or tolerated(pod.spec, at))
            ):
                domain = at.labels[rule.topology_key]
                counted = [
                    each for each in at.pods if each.namespace == pod.namespace and alike(rule, pod, each)
                ]
                twins = [each for each in counted if each.spec is pod.spec]
                sure[domain] += len(twins) + sum(bool(each.spec.node_name) for each in counted)
                possible[domain] += len(counted)
                known |= {domain} if at in before else set()
        floor = min((possible[each] for each in known), default=None)
        if len(possible) < (rule.min_domains or 1):
            floor = 0
        assert floor is None or sure[place.labels[rule.topology_key]] - floor <= rule.max_skew


def check(state, result):
    everywhere = places(state, result)
    seated = [(pod, place) for place in everywhere for pod in place.pods]
    keys = [pod.key for pod, _ in seated] + [each.pod.key for each in result.unschedulable]
    assert sorted(keys) == sorted(pod.key for pod in state.pods)
    hosts = [each.offer.host.name for each in result.launches] + [each.host_name for each in state.claims]
    assert len(hosts) == len(set(hosts))
    assert all(each.pods and each.wake == each.offer.host.parked for each in result.launches)

    plain = [place for place in everywhere if place.labels[names.NODE_POOL] == "plain"]
    usage = {"nodes": len(plain), "cpu": sum(place.room["cpu"] + 80 for place in plain)}
    assert all(usage[key] <= limit for key, limit in amounts(state.pools[0].spec.limits).items())

    daemon = state.daemon_sets[0].spec.template.spec
    for place in everywhere:
        used = sum((Counter(pod_requests(pod)) for pod in place.pods), Counter())
        if selected(daemon, place) and tolerated(daemon, place):
            used += {"cpu": 200, "memory": 100 * 2**20, "pods": 1}
            seated.append((b.pod(node="any"), place))
        assert all(value <= place.room.get(resource, 0) for resource, value in used.items())
    for (pod, place), (other, at) in permutations(seated, 2):
        assert not (place is at and clash(pod, other))
        for term in pod.spec.affinity.pod_anti_affinity.required:
            assert not (together(term.topology_key, place, at) and covers(term, pod, other))
    for pod, place in seated:
        if not pod.spec.node_name:
            assert selected(pod.spec, place) and tolerated(pod.spec, place)
            check_affinity(pod, place, seated)
            check_spread(pod, place, everywhere, everywhere[: len(state.nodes)])


@pytest.fixture(scope="module")
def planned():
    return [(seed, state := random_snapshot(seed), plan(state)) for seed in SEEDS]


def test_no_plan_breaks_a_rule(planned):
    for seed, state, result in planned:
        print("seed", seed)
        check(state, result)
    assert sum(len(result.hints) for *_, result in planned) > 5 * len(SEEDS)


def test_planning_again_while_hosts_join_launches_nothing(planned):
    for seed, state, result in planned:
        for step in (claimed, joined):
            again = plan(replace(step(state, result), hints=result.hints))
            more = [pod.key for each in again.launches for pod in each.pods]
            assert not result.hints.keys() & more, (seed, step)
            assert len(again.unschedulable) <= len(result.unschedulable), (seed, step)


def test_the_order_of_the_snapshot_does_not_matter(planned):
    for seed, state, result in planned[:40]:
        fields = {name: getattr(state, name)[::-1] for name in ("hosts", "pools", "pods", "claims", "nodes")}
        assert plan(replace(state, **fields)).hints == result.hints, seed
