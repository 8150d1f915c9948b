"""A slow, throttling, refusing or absent API server slows kpssh, and does not stop it."""

import asyncio
import logging
import random

import pytest

from kpssh.api.karpenter import NodeClaim
from kpssh.api.pod import Pod
from tests.support.api import Refused, eventually


@pytest.fixture
def host(cluster):
    cluster.add_pool()
    (host,) = cluster.add_simulated()
    return host


def joins_and_leaves(cluster, host):
    cluster.add_pod()
    assert cluster.wait_running(timeout=400) == host
    cluster.delete(Pod, "pod")
    cluster.wait_clean(400)
    assert cluster.phases(host) == ["install", "join", "leave"]


def test_an_outage_costs_few_dials_and_one_line_and_its_end_is_noticed_at_once(cluster, host):
    provider = cluster.run()["provider"]
    cluster.wait_available()
    dials, cluster.api.is_down = provider.transport.dials, True
    cluster.api.end_watches()
    cluster.sleep(120)
    assert provider.transport.dials - dials < 6 * 120
    assert len(cluster.said("waiting for it")) == 3
    assert len([each for each in cluster.log if each.levelno >= logging.WARNING]) <= 3 + 4 + 1

    cluster.api.is_down = False
    cluster.add_pod()
    cluster.wait_running(timeout=8)


@pytest.mark.parametrize("seconds", [3, 9])
def test_slow_writes_lose_no_lease_for_good(cluster, host, seconds):
    async def slowly(method, path, body):
        await asyncio.sleep(0 if method == "GET" else seconds)

    cluster.run()
    cluster.wait_available()
    cluster.api.admit = slowly
    cluster.sleep(60)
    joins_and_leaves(cluster, host)
    assert cluster.said("failover is slower") and len(cluster.said("standing by")) <= (
        0 if seconds == 3 else 4
    )


@pytest.mark.parametrize("seed", range(3))
def test_throttled_requests_are_sent_again_when_the_server_says(cluster, host, seed):
    rng, refused = random.Random(seed), {}

    async def throttling(method, path, body):
        request = asyncio.current_task(), method, path
        assert cluster.monotonic() - refused.pop(request, -9) >= 1
        if rng.random() < 0.3:
            refused[request] = cluster.monotonic()
            raise Refused(429, "too many requests")

    cluster.api.admit = throttling
    cluster.run()
    joins_and_leaves(cluster, host)


def test_a_watch_that_always_ends_in_an_error_backs_off(cluster, host):
    async def failing(path, params):
        yield {"type": "ERROR", "object": {"code": 500, "message": "etcd is unwell"}}

    cluster.api.watch = failing
    probe = cluster.start("probe")
    cluster.sleep(60)
    assert probe.transport.dials < 200 and len(cluster.said("cannot watch sshhosts: etcd is unwell")) == 1


@pytest.mark.parametrize(
    ("method", "part"),
    [
        ("POST", "nodeclaims"),
        ("POST", "secrets"),
        ("PATCH", "sshhosts"),
        ("PATCH", "nodes"),
        ("PATCH", "nodeclaims"),
    ],
)
def test_a_refused_write_is_an_event_in_the_servers_words_with_no_token_in_it(cluster, host, method, part):
    secrets, accepting = [], cluster.api.admit

    async def refusing(verb, path, body):
        if verb == method and part in path.split("/"):
            secrets.extend(filter(None, [body.get("stringData", {}).get("token-secret")]))
            raise Refused(500, f"the webhook is down: {body.get('stringData')}")

    cluster.run()
    cluster.wait_available()
    cluster.api.admit = refusing
    cluster.add_pod()
    cluster.sleep(20)
    said = cluster.wait_event("WriteRefused")
    assert "the webhook is down" in said and not any(each in said or cluster.said(each) for each in secrets)
    cluster.api.admit = accepting
    assert cluster.wait_running() == host


@pytest.mark.parametrize("fails", [False, True])
def test_leave_runs_once_while_the_deletion_of_its_node_is_refused(cluster, host, fails):
    accepting = cluster.api.admit

    async def refusing(method, path, body):
        if method == "DELETE" and "/nodes/" in path:
            raise Refused(403, "Nodes may not be deleted")

    cluster.run()
    cluster.add_pod()
    cluster.wait_running()
    cluster.sim.set(host, fail={"leave": "the disk is full"} if fails else {})
    cluster.api.admit = refusing
    cluster.delete(Pod, "pod")
    eventually(lambda: "leave" in cluster.phases(host))
    cluster.sleep(120)
    assert cluster.phases(host).count("leave") == 1
    assert cluster.wait_event("WriteRefused", saying="may not be deleted")
    cluster.api.admit = accepting
    cluster.sim.set(host, fail={})
    cluster.wait_clean()


@pytest.mark.parametrize("timeout", ["2s", "10s"])
def test_a_short_stall_does_not_make_a_node_go_before_its_kubelet_has_stopped(cluster, host, timeout):
    cluster.run(PROBE_TIMEOUT=timeout)
    cluster.add_pod()
    cluster.wait_running()
    eventually(lambda: cluster.host(host).status.bootstrap_token_id is None)
    cluster.sim.set(host, ssh_partitioned=True)  # it accepts a connection, and then stalls
    cluster.delete(Pod, "pod")
    cluster.delete(NodeClaim, cluster.claims()[0].name)
    cluster.wait_state(host, "Leaving")
    cluster.sleep(20)
    assert len(cluster.nodes()) == 1
    cluster.sim.set(host, ssh_partitioned=False)
    cluster.wait_clean()
    assert not any("LeaveFailed" in event for event in cluster.events())
