"""The API client against a real API server, through a relay that can fall silent."""

import asyncio
import gc
import time
import weakref
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import yaml

from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.api.names import DEFAULT_NAMESPACE, TERMINATION
from kpssh.api.values import clock
from kpssh.api.values.duration import span, utcnow
from kpssh.fleet.kept_nodes import delete_node
from kpssh.kube import informer as informer_module
from kpssh.kube import transport
from kpssh.kube.client import connect
from kpssh.kube.errors import Conflict, InvalidObject, NotFound, NotLeader
from kpssh.kube.events import Events
from kpssh.kube.informer import Informer
from kpssh.kube.writes import update_status
from kpssh.lab import manifests
from tests.support.cluster import merged


def host(name):
    return manifests.host(name, "127.0.0.1", 22)


async def until(check):
    async with asyncio.timeout(30):
        while not check():
            await asyncio.sleep(0.02)


def rewritten(lab, path, cluster=None, user=None):
    config = yaml.safe_load(lab.kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= cluster or {}
    config["users"][0]["user"] = user or config["users"][0]["user"]
    path.write_text(yaml.safe_dump(config))
    return str(path)


class Relay:
    """After `silence`, the connections that were open stay open and carry nothing."""

    def __init__(self, port):
        self._port, self._generation, self._writers = port, 0, []

    def silence(self):
        self._generation += 1

    def close(self):
        for writer in self._writers:
            writer.close()

    async def serve(self, reader, writer):
        born, (upstream, onward) = self._generation, await asyncio.open_connection("127.0.0.1", self._port)
        self._writers += [writer, onward]

        async def pump(source, sink):
            with suppress(OSError):
                while data := await source.read(65536):
                    if born == self._generation:
                        sink.write(data)

        await asyncio.gather(pump(reader, onward), pump(upstream, writer))


@asynccontextmanager
async def watching(kubeconfig, **options):
    async with connect(str(kubeconfig)) as kube:
        informer = Informer(kube, SSHHost, DEFAULT_NAMESPACE, **options)
        informer.watch_seconds = 1
        task = asyncio.create_task(informer.run())
        await informer.synced.wait()
        yield kube, informer
        task.cancel()


async def test_a_watch_that_goes_silent_reconnects_and_after_a_410_notices_deletions(
    cluster, tmp_path, monkeypatch
):
    monkeypatch.setattr(informer_module, "WATCH_SLACK", 0.5)
    relay = Relay(urlsplit(cluster.server).port)
    server = await asyncio.start_server(relay.serve, "127.0.0.1")
    address = {"server": f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"}
    cluster.apply(host("a"))
    async with watching(rewritten(cluster.lab, tmp_path / "config", address)) as (_, informer):
        relay.silence()
        cluster.apply(host("b"))
        await until(lambda: informer.get("b"))

        gone = []
        with informer.on_change(lambda old, new: new or gone.append(old.name)):
            relay.silence()
            cluster.delete(SSHHost, "a")
            informer._version = 1  # Older than the server remembers, so it answers with a 410 event.
            await until(lambda: gone)
        assert (gone, [each.name for each in informer]) == (["a"], ["b"])
    server.close()
    relay.close()


async def test_a_node_goes_though_it_got_our_finalizer_after_it_was_read(cluster):
    cluster.apply(manifests.manifest("v1", "Node", "late"))
    async with connect(str(cluster.lab.kubeconfig)) as kube:
        node = await kube.get(Node, "late")
        cluster.patch(Node, "late", {"metadata": {"finalizers": [TERMINATION]}})
        await delete_node(kube, node)
    assert cluster.nodes() == []


async def test_an_object_that_slips_through_is_reported_and_never_taken_for_absent(cluster):
    reported = []
    async with watching(cluster.lab.kubeconfig, on_invalid=lambda obj, why: reported.append(why)) as (
        kube,
        informer,
    ):
        cluster.apply(host("odd"))
        # The schema allows the year 0, and Python does not.
        status = {"status": {"lastProbeTime": "0000-01-01T00:00:00Z"}}
        cluster.request(
            "PATCH", cluster.path(SSHHost, "odd") + "/status", status, "application/merge-patch+json"
        )
        cluster.apply(host("later"))
        await until(lambda: informer.get("later"))
        assert "status.lastProbeTime" in reported[0]
        with pytest.raises(InvalidObject):
            await kube.get(SSHHost, "odd", DEFAULT_NAMESPACE)


async def test_racing_writers_lose_no_update_and_a_stale_one_changes_nothing(cluster):
    cluster.apply(host("a"))
    async with watching(cluster.lab.kubeconfig) as (kube, informer):
        stale = informer.get("a")
        bump = lambda now: now.status.but(epoch=now.status.epoch + 1)  # noqa: E731
        await asyncio.gather(*(update_status(kube, stale, bump) for _ in range(6)))
        assert informer.get("a").status.epoch == 6
        with pytest.raises(Conflict):
            await kube.delete(stale, unchanged=True)

        cluster.delete(SSHHost, "a")
        cluster.apply(merged(host("a"), {"spec": {"port": 2222}}))
        assert not await kube.delete(stale)
        with pytest.raises(Conflict):
            await kube.patch(stale, {"spec": {"port": 1}}, unchanged=False)

        def deposed():
            raise NotLeader("lapsed")

        with pytest.raises(NotLeader):
            await kube.guarded(deposed).delete(cluster.host("a"))
        assert cluster.host("a").spec.port == 2222


async def test_a_refusal_is_freed_without_the_garbage_collector(cluster):
    """It holds its callers' frames, and a burst of joins has thousands of conflicts."""
    async with connect(str(cluster.lab.kubeconfig)) as kube:
        gc.disable()
        try:
            await kube.request("GET", "/api/v1/nodes/absent")
        except NotFound as error:
            refusal = weakref.ref(error)
        finally:
            gc.enable()
        assert refusal() is None


async def test_a_repeated_event_is_sent_once(cluster):
    cluster.apply(host("a"))
    async with connect(str(cluster.lab.kubeconfig)) as kube:
        events = Events(kube, "test")
        for message in ("same", "same", "other " + "x" * 5000 + " last words"):
            events.warning(cluster.host("a"), "Tested", message)
        await events.flush()
    same, other = cluster.events("Tested")
    assert (
        same == "same" and other.startswith("other") and other.endswith("last words") and len(other) <= 1024
    )


async def test_an_object_keeps_its_age_when_either_clock_steps(cluster, monkeypatch):
    def age(obj):
        return (utcnow() - obj.metadata.creation_timestamp).total_seconds()

    for name, value in vars(clock.Clock()).items():
        monkeypatch.setattr(clock.CLOCK, name, value)
    cluster.apply(host("a"))
    async with watching(cluster.lab.kubeconfig) as (kube, informer):
        stepped = SimpleNamespace(time=lambda: time.time() + 3600, monotonic=time.monotonic)
        monkeypatch.setattr(clock, "time", stepped)
        assert -5 < age(await kube.get(SSHHost, "a", DEFAULT_NAMESPACE)) < 600 and clock.CLOCK.steps == 0

        parse_date = transport.parsedate_to_datetime
        monkeypatch.setattr(transport, "parsedate_to_datetime", lambda text: parse_date(text) + span("1h"))
        (listed,) = await kube.list(SSHHost, DEFAULT_NAMESPACE)
        cached = informer.get("a")
        cluster.annotate(SSHHost, "a", {"edited": "yes"})
        await until(lambda: informer.get("a").annotations)
        copies = (listed, cached, informer.get("a"), await kube.fresh(cached))
        assert clock.CLOCK.steps == 1 and all(-5 < age(each) < 600 for each in copies)


async def test_an_object_made_just_after_a_backward_step_is_new(cluster, monkeypatch):
    for name, value in vars(clock.Clock()).items():
        monkeypatch.setattr(clock.CLOCK, name, value)
    parse_date = transport.parsedate_to_datetime
    monkeypatch.setattr(transport, "parsedate_to_datetime", lambda text: parse_date(text) + span("1h"))
    cluster.apply(host("a"))
    async with watching(cluster.lab.kubeconfig) as (_, informer):
        cluster.annotate(SSHHost, "a", {"edited": "yes"})
        await until(lambda: informer.get("a").annotations)  # the watch is open, so no reply is on its way
        monkeypatch.setattr(transport, "parsedate_to_datetime", parse_date)
        cluster.apply(host("b"))
        await until(lambda: informer.get("b"))
        assert abs(utcnow() - informer.get("b").metadata.creation_timestamp) < span("10m")
