"""A plan reuses what the last one read of unchanged nodes, and must come to the same result."""

import gc
import weakref
from dataclasses import astuple, replace
from random import Random

import pytest

from kpssh.api.base import Taint
from kpssh.planner.plan import plan
from kpssh.planner.state import nodes
from kpssh.planner.state.nodes import present_nodes
from tests.support import builders as b
from tests.support.planning import joined, snapshot

CHANGES = {
    "nodes": (
        lambda node, _: node.but(spec=node.spec.but(taints=(Taint(key="a", effect="NoSchedule"),))),
        lambda node, _: node.but(status=node.status.but(conditions=())),
        lambda node, now: node.but(metadata=node.metadata.but(deletion_timestamp=now)),
    ),
    "claims": (lambda claim, now: claim.but(metadata=claim.metadata.but(deletion_timestamp=now)),),
    "hosts": (lambda host, _: host.but(status=host.status.but(claim_ref=None)),),
}


def fleet():
    empty = snapshot(
        hosts=[b.host(f"host-{n}", 4, "8Gi") for n in range(12)], pods=b.pods(10, "app", 3, "1Gi")
    )
    return joined(empty, plan(empty), bind=True)


@pytest.mark.parametrize("seed", range(10))
def test_a_cluster_that_changes_reads_the_same_as_one_that_is_new(seed):
    random, state = Random(seed), fleet()
    for _ in range(8):
        unseen = replace(state, claims=[claim.but() for claim in state.claims])
        assert list(map(astuple, present_nodes(state))) == list(map(astuple, present_nodes(unseen)))
        kind = random.choice(list(CHANGES))
        objects = list(getattr(state, kind))
        old = objects.pop(random.randrange(len(objects)))
        objects += [random.choice(CHANGES[kind])(old, state.now)] * (random.random() < 0.7)
        state = replace(state, **{kind: objects})


def test_only_what_has_changed_is_read_again(monkeypatch):
    state, read, original = fleet(), [], nodes._from_claim
    list(present_nodes(state))
    monkeypatch.setattr(
        nodes, "_from_claim", lambda claim, *rest: read.append(claim.name) or original(claim, *rest)
    )
    state = replace(state, claims=[state.claims[0].but(), *state.claims[1:]])
    assert len(list(present_nodes(state))) == 10 and read == [state.claims[0].name]


@pytest.mark.parametrize("kind", CHANGES)
def test_no_old_version_is_kept_in_memory(kind):
    state = fleet()
    list(present_nodes(state))
    old = [weakref.ref(each) for each in getattr(state, kind)]
    state = replace(state, **{kind: [each.but() for each in getattr(state, kind)]})
    gc.collect()
    assert not any(each() for each in old)
