import asyncio
import random
from types import SimpleNamespace

import pytest

from kpssh.kube.queue import WorkQueue
from kpssh.kube.store import Store
from kpssh.kube.writes import difference
from tests.support.builders import pod
from tests.support.cluster import merged
from tests.support.virtual import MemoryCaches


def test_a_difference_applied_as_a_merge_patch_gives_the_new_object():
    rng = random.Random(3)

    def tree(depth):
        if not depth:
            return rng.choice([1, "x", [1], [2]])
        return {key: tree(rng.randrange(depth)) for key in rng.sample("abcd", rng.randint(1, 3))}

    for _ in range(2000):
        old, new = tree(3), tree(3)
        assert merged({**old, "unknown": 1}, difference(old, new)) == {**new, "unknown": 1}
        assert difference(new, new) == {}


def test_a_reused_name_is_a_deletion_and_an_addition_and_indexes_follow():
    store, seen = Store(), []
    by_node = store.index(lambda each: [each.spec.node_name])
    first, second = pod("a", node="one"), pod("a", node="two", meta={"uid": "again"})
    store.put(first.key, first)
    with store.on_change(lambda old, new: seen.append((old, new))):
        store.put(second.key, second)
    store.put("default/absent", None)
    assert seen == [(None, first), (first, None), (None, second)]
    assert (by_node["one"], by_node["two"]) == ([], [second])


async def test_a_key_is_reconciled_once_at_a_time_and_holds_up_no_other():
    calls, release, done = [], asyncio.Event(), asyncio.Queue()

    async def reconcile(key):
        calls.append(key)
        if key == "slow":
            await release.wait()
        done.put_nowait(key)

    async with WorkQueue("test", reconcile) as queue:
        queue.add("slow")
        queue.add("quick")
        assert await done.get() == "quick"
        for _ in range(5):
            queue.add("slow")
        assert calls == ["slow", "quick"]
        release.set()
        assert [await done.get(), await done.get()] == ["slow", "slow"]
    assert calls == ["slow", "quick", "slow"]


async def test_a_failed_reconcile_is_tried_again_and_so_is_one_that_asks():
    outcomes, finished = [ValueError("bug"), 0.0], asyncio.Event()

    async def reconcile(key):
        if not outcomes:
            return finished.set()
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    async with WorkQueue("test", reconcile) as queue:
        queue.add("key")
        async with asyncio.timeout(30):
            await finished.wait()
    assert outcomes == []


async def test_a_reconcile_that_asks_for_itself_and_then_fails_still_pauses(monkeypatch):
    pauses, third, sleep = [], asyncio.Event(), asyncio.sleep

    async def noted(seconds):
        pauses.append(seconds)
        await sleep(0)

    async def reconcile(key):
        queue.add(key)
        if len(pauses) == 3:
            third.set()
        raise ValueError("bug")

    monkeypatch.setattr(asyncio, "sleep", noted)
    async with WorkQueue("test", reconcile) as queue:
        queue.add("key")
        await third.wait()
    assert 0 < pauses[0] < pauses[2]


@pytest.mark.parametrize("turns", range(4))
async def test_a_stop_that_comes_just_as_a_cache_has_synced_is_not_lost(turns):
    informer = SimpleNamespace(synced=asyncio.Event(), last_error=None)

    async def process():
        await MemoryCaches("pool").sync(informer)
        await asyncio.Event().wait()

    task = asyncio.create_task(process())
    await asyncio.sleep(0.01)
    informer.synced.set()
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    for _ in range(10):
        await asyncio.sleep(0)
    assert task.cancelled()
