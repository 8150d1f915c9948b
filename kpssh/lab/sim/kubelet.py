"""One run of a simulated kubelet. Like a real one, it registers its Node only when it starts."""

import asyncio
import contextlib
import random
from collections.abc import Callable

from kpssh.api.values.clock import monotonic
from kpssh.lab.sim import objects
from kpssh.lab.sim.api import Api, Json, RequestFailed
from kpssh.lab.sim.behaviour import Behaviour
from kpssh.lab.sim.objects import KubeletConfig
from kpssh.lab.sim.pods import Pods

_REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


class SimulatedKubelet:
    def __init__(
        self,
        api: Api,
        pods: Pods,
        config: KubeletConfig,
        boot_id: str,
        behaviour: Callable[[], Behaviour],
        record: Callable[..., None],
    ) -> None:
        self._api, self._pods, self._config, self._boot_id = api, pods, config, boot_id
        self._behaviour, self._record = behaviour, record
        self._name = config.node_name
        self.uid: str | None = None  # of its Node, once registered
        self._reported: Json | None = None
        self._renewed = 0.0
        self._poked = asyncio.Event()
        self._task = asyncio.create_task(self._run())

    def poke(self) -> None:
        """Wakes the kubelet, because the host's behaviour has changed."""
        self._poked.set()

    def stop(self) -> None:
        self._task.cancel()
        if self._pods.kubelets.get(self._name) is self._behaviour:
            del self._pods.kubelets[self._name]

    async def _run(self) -> None:
        backoff, complaint = 0.05, ""
        while True:
            poked = self._poked.is_set()
            self._poked.clear()
            # Ten seconds is a kubelet's pace. A large fleet goes slower, to spare a small API server.
            pause = min(25, max(10, len(self._pods.kubelets) / 40)) * random.uniform(0.8, 1)
            try:
                await self._step(poked)
                backoff, complaint = 0.05, ""
            except RequestFailed as error:
                if str(error) != complaint:
                    self._record("kubelet_error", message=(complaint := str(error)))
                pause = backoff = min(backoff * 2, pause / 4)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._poked.wait()

    async def _step(self, poked: bool) -> None:
        behaviour = self._behaviour()
        if not behaviour.reaches_api or not (self.uid or behaviour.registers):
            self._reported = None
            return
        if not self._config.certified:
            await self._bootstrap()
            self._poked.set()  # that took a while, so look at the behaviour again
            return
        status = objects.node_status(self._config, behaviour, self._boot_id)
        if self.uid is None:
            await self._register(status, behaviour.arch)
            self._pods.kubelets[self._name] = self._behaviour
            poked = True
        if poked:
            self._pods.look(self._name)
        await self._report(status)
        await self._renew()

    async def _bootstrap(self) -> None:
        token = self._config.get("BOOTSTRAP_TOKEN")
        request = await self._api.call(
            "POST", _REQUESTS, objects.certificate_request(self._name), token=token
        )
        meta = request["metadata"]
        query = f"fieldSelector=metadata.name%3D{meta['name']}&resourceVersion={meta['resourceVersion']}"
        async for _, request in self._api.watch(f"{_REQUESTS}?{query}", token):
            if request.get("status", {}).get("certificate"):
                self._config.certified = True
                return
        raise RequestFailed(0, "the certificate request was not approved: is the bootstrap RBAC applied?")

    async def _register(self, status: Json, arch: str) -> None:
        body = objects.node(self._config, arch, objects.stamped(status, {}))
        try:
            node = await self._api.call("POST", "/api/v1/nodes", body, node=self._name)
            self._reported, self._renewed = status, monotonic()
        except RequestFailed as error:
            if error.status != 409:
                raise
            node = await self._api.call("GET", f"/api/v1/nodes/{self._name}", node=self._name)
        self.uid = node["metadata"]["uid"]
        self._record("registered", node_name=self._name, provider_id=self._config.provider_id, uid=self.uid)

    async def _report(self, status: Json) -> None:
        path = f"/api/v1/nodes/{self._name}"
        node = await self._api.call("GET", path, node=self._name)
        # A restore can put an older boot id back. After a gap, the node controller may have written Unknown.
        restored = node["status"].get("nodeInfo", {}).get("bootID") != self._boot_id
        if restored or status != self._reported or monotonic() - self._renewed > 30:
            patch = {"status": objects.stamped(status, node["status"])}
            await self._api.call("PATCH", f"{path}/status", patch, node=self._name)
            self._reported = status

    async def _renew(self) -> None:
        try:
            patch = {"spec": {"renewTime": objects.now()}}
            await self._api.call("PATCH", f"{_LEASES}/{self._name}", patch, node=self._name)
        except RequestFailed as error:
            if error.status != 404:
                raise
            # The Lease is garbage-collected with its Node. If the Node is gone, this GET fails too.
            node = await self._api.call("GET", f"/api/v1/nodes/{self._name}", node=self._name)
            lease = objects.lease(self._name, node["metadata"]["uid"])
            await self._api.call("POST", _LEASES, lease, node=self._name)
        self._renewed = monotonic()
