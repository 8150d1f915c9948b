"""The real processes and the lab's simulated hosts on one VirtualLoop, around an API server in memory.

It has the methods of the lab's `Cluster`. SSH is real, over loopback, and an hour passes in about a second.
"""

import asyncio
import importlib
import io
import itertools
import logging
from datetime import timedelta
from types import SimpleNamespace
from urllib.parse import parse_qsl

import asyncssh

from kpssh.api.values.clock import CLOCK
from kpssh.fleet.runtime.manager import open_manager
from kpssh.fleet.runtime.settings import Settings
from kpssh.kube.client import Kube
from kpssh.lab import manifests
from kpssh.lab.sim import api as sim_api
from kpssh.lab.sim.control import SimControl
from kpssh.lab.sim.simulator import Simulator
from tests.support.api import Refused, collection
from tests.support.builders import NOW
from tests.support.cluster import Cluster
from tests.support.memory import controllers
from tests.support.memory.apiserver import ApiServer, as_json
from tests.support.memory.transport import LATENCY, Transport
from tests.support.virtual import VirtualLoop


class _KubeletApi:
    server = "https://127.0.0.1:6443"

    def __init__(self, api):
        self._api = api

    async def call(self, method, path, body=None, **_):
        await asyncio.sleep(LATENCY)
        path, _, query = path.partition("?")
        try:
            return as_json(self._api.handle(method, path, body, dict(parse_qsl(query))))
        except Refused as error:
            raise sim_api.RequestFailed(error.status, str(error)) from None

    async def watch(self, path, token=None):
        path, _, query = path.partition("?")
        restarts = self._api.restarts
        async for event in self._api.watch(path, dict(parse_qsl(query))):
            if event["type"] == "ERROR":
                raise sim_api.RequestFailed(410, "too old")
            yield event["type"], event["object"]
        if restarts != self._api.restarts:
            raise sim_api.RequestFailed(0, "the connection was reset")


class _Hosts(SimControl):
    def __init__(self, cluster, simulator):
        self._cluster, self._simulator = cluster, simulator

    def _call(self, method, **arguments):
        return self._cluster.call(lambda: getattr(self._simulator, f"do_{method}")(**arguments))


class Process:
    def __init__(self, cluster, name, env):
        self._cluster, self.transport = cluster, Transport(cluster.api)
        self.identity = "not started"
        settings = Settings(**{key.lower(): value for key, value in env.items()})

        async def run():
            async with open_manager(name, settings, Kube(self.transport)) as manager:
                self.identity = manager.identity
                await importlib.import_module(f"kpssh.{name}.main").main(manager)

        self.task = cluster.loop.create_task(run())

    def stop(self):
        self.task.cancel()
        self._cluster.sleep(2)

    def kill(self):
        """It gets no further word to the API server."""
        self.transport.is_cut = True
        self.task.cancel()


class MemoryCluster(Cluster, logging.Handler):
    def __init__(self):
        logging.Handler.__init__(self)
        self.loop, self.log = VirtualLoop(tick=1e-6), []
        self.settings = {}
        self.processes, self._numbers, self._is_due = [], itertools.count(1), False
        began = self.loop.time()
        self.api = ApiServer(lambda: NOW + timedelta(seconds=self.loop.time() - began))
        self.api.on_change = self._reconcile_soon
        self.call(lambda: CLOCK.follow(self.api.now(), self.loop.time()))

        key = asyncssh.generate_private_key("ssh-ed25519")
        self.ssh_key = key.export_private_key().decode()
        simulator = Simulator(_KubeletApi(self.api), key, io.StringIO())
        self.sim = _Hosts(self, simulator)
        self._pods = self.loop.create_task(simulator.pods.run())
        files = {"ca": b"a certificate", "ssh_key": self.ssh_key.encode()}
        site = {name: SimpleNamespace(read_bytes=lambda data=data: data) for name, data in files.items()}
        self.apply(*manifests.cluster(SimpleNamespace(endpoint=_KubeletApi.server, **site)))

    # The clock of `eventually`.

    def monotonic(self):
        return self.loop.time()

    def sleep(self, seconds):
        self.loop.pass_time(seconds)

    def call(self, function):
        async def call():
            return function()

        return self.loop.run_until_complete(call())

    def _reconcile_soon(self):
        def reconcile():
            self._is_due = False
            controllers.reconcile(self.api)

        if not self._is_due:
            self._is_due = True
            self.loop.call_later(0.05, reconcile)

    def request(self, method, path, body=None, content_type=None, **params):
        return as_json(self.api.handle(method, path, as_json(body), params))

    def apply(self, *objects):
        for each in objects:
            meta = each["metadata"]
            url = collection(each["apiVersion"], each["kind"], meta.get("namespace"))
            try:
                self.request("POST", url, each)
            except Refused:
                self.request("PATCH", f"{url}/{meta['name']}", each)

    def start(self, name, env=None):
        self.processes.append(process := Process(self, name, self.settings | (env or {})))
        return process

    def kill(self, *processes):
        """All of them by default. Their Leases go too, so that a successor need not wait."""
        for process in processes or self.processes:
            process.kill()
            for lease in self.api.all("leases"):
                if lease["spec"].get("holderIdentity") == process.identity:
                    self.api.put("leases", None, lease)

    def said(self, text):
        return [message for record in self.log if text in (message := record.getMessage())]

    def emit(self, record):
        self.log.append(record)

    def tracebacks(self):
        ended = [each.task for each in self.processes if each.task.done() and not each.task.cancelled()]
        logged = [record.exc_info[1] for record in self.log if record.exc_info]
        return [*self.loop.errors, *logged, *(task.exception() for task in ended)]

    def shut_down(self):
        self.sim.clear()
        while tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.sleep(2)
        self.loop.close()
