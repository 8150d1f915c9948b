"""Runs `leave` on this segment's zombies: hosts that are in the cluster with no live claim.

The reaper applies the rule behind the probe's Zombie condition to its own watches. So it waits for no
other process, and a Node that comes back is gone again in the time that `leave` takes.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import Counter, Metric
from prometheus_client.core import GaugeMetricFamily

from kpssh.api import attribution, names, transitions
from kpssh.api.base import Resource
from kpssh.api.core import Node
from kpssh.api.holds import WAKE
from kpssh.api.host import HostState, HostStatus, SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.power import PowerState
from kpssh.api.values.backoff import delay
from kpssh.api.values.clock import monotonic
from kpssh.fleet.kubelets import ForeignKubelet
from kpssh.fleet.leave import Failure, leave, look_before_leaving, release_finalizer
from kpssh.fleet.pause import fresh_pause, on_pause_change
from kpssh.fleet.phases import start_phase_series
from kpssh.fleet.runtime.endpoints import exporting
from kpssh.fleet.runtime.manager import Manager, forever
from kpssh.fleet.tokens import revoke_token
from kpssh.kube.queue import WorkQueue
from kpssh.kube.writes import add_finalizer, remove_finalizer, update_status
from kpssh.ssh import SSHError

ACTIONS = Counter("kpssh_host_zombie_actions", "What the reaper did about a zombie.", ["action"])
LONGEST_PAUSE = 60


@dataclass(frozen=True)
class _Retry:
    failures: int
    at: float
    # The host's state when it failed. If that changes, the retry happens at once.
    circumstances: object


class Zombies:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._caches = manager.caches
        self._access = manager.access()
        self._queue = WorkQueue("zombies", self._reconcile)
        self._retries: dict[str, _Retry] = {}

    async def run(self) -> None:
        caches = self._caches
        for action in ("left", "parked_foreign", "leave_failed"):
            ACTIONS.labels(action)
        start_phase_series("leave")
        async with self._access, self._queue:
            with (
                caches.hosts.on_change(self._host_changed),
                caches.nodes.on_change(self._node_changed),
                caches.claims.on_change(self._claim_changed),
                caches.pools.on_change(self._source_changed),
                caches.classes.on_change(self._source_changed),
                caches.profiles.on_change(self._retry_all),
                caches.secrets.on_change(self._retry_all),
                on_pause_change(caches, lambda: self._source_changed(None, None)),
                exporting(self._collect),
            ):
                await forever()

    def _host_changed(self, old: SSHHost | None, new: SSHHost | None) -> None:
        if host := new or old:
            self._queue.add(host.name)

    def _node_changed(self, _: Node | None, new: Node | None) -> None:
        for host in self._caches.hosts_of(new) if new else ():
            self._queue.add(host.name)

    def _claim_changed(self, old: NodeClaim | None, new: NodeClaim | None) -> None:
        for host in self._caches.hosts_by_claim_uid[old.uid] if old and not new else ():
            self._queue.add(host.name)
        self._queue.add(old.host_name if old and not new else None)

    def _source_changed(self, _: Resource | None, new: Resource | None) -> None:
        for host in self._caches.hosts if new is None else ():
            self._queue.add(host.name)

    def _retry_all(self, *_: object) -> None:
        retries, self._retries = self._retries, {}
        for name in retries:
            self._queue.add(name)

    async def _reconcile(self, name: str) -> float | None:
        kube, host = self._manager.kube, self._caches.hosts.get(name)
        if host is None or not self._manager.in_segment(host):
            self._retries.pop(name, None)
            return None
        # The provider rebuilds its status, and drains the Node if that has to go.
        if self._awaits_rebuilding(host):
            return None
        if host.status.claim_ref:
            if not await self._is_stale(host) or await self._is_paused(host):
                return None
            host = await self._take_from_dead_claim(host)
        if (
            host.state != HostState.LEAVING
            and self._caches.is_given_back(host)
            and self._caches.adopted_node(host)
        ):
            return None
        host = await revoke_token(kube, host)

        nodes = self._caches.nodes_of(host)
        if not attribution.zombie(host, nodes):
            self._retries.pop(name, None)
            await release_finalizer(kube, host)
            return None
        # A kept Node is never deleted, so it is no reason to retry sooner.
        nodes = [node for node in nodes if not (node.kept or node.adopted)]
        if host.deleting and names.ABANDON in host.annotations and not nodes:
            await remove_finalizer(kube, host, names.FINALIZER)
            return None
        if not nodes and _is_off(host):
            # kpssh has switched it off. Its `leave` runs when it is next on.
            self._retries.pop(name, None)
            return None
        if await self._is_paused(host):
            return None
        retry = self._retries.get(name)
        waiting = (
            retry
            and not nodes
            and host.state != HostState.LEAVING
            and retry.circumstances == _circumstances(host)
        )
        if retry and waiting and retry.at > monotonic():
            return retry.at - monotonic()
        return await self._reap(host, nodes)

    async def _is_paused(self, host: SSHHost) -> bool:
        """A pause spares a Node, unless its `leave` has begun or someone has asked for the host to go."""
        request = host.holds.request
        is_asked = host.deleting or host.parked or (request and request.request != WAKE)
        # A kept Node that is still cordoned loses nothing by `leave`, and cannot serve pods until it has run.
        is_serving = any(not (each.kept and each.spec.unschedulable) for each in self._caches.nodes_of(host))
        if is_asked or host.state == HostState.LEAVING or not is_serving:
            return False
        return await fresh_pause(self._manager.kube, self._caches.namespace) is not None

    def _collect(self) -> Iterator[Metric]:
        gauge = GaugeMetricFamily(
            "kpssh_host_leave_failures", "Failures of `leave` in a row.", labels=["host"]
        )
        for name, retry in list(self._retries.items()):
            gauge.add_metric([name], retry.failures)
        yield gauge

    def _awaits_rebuilding(self, host: SSHHost) -> bool:
        """Whether the provider is to rebuild the host's status. It cannot if the pool or class is gone."""
        caches = self._caches
        if (node := attribution.forgotten_node(host, caches.nodes_of(host))) is None:
            return False
        claimable = caches.pools.get(node.labels.get(names.NODE_POOL)) and caches.classes.get(
            node.labels[names.NODE_CLASS]
        )
        return bool(claimable or caches.claim_of(node)) or not (node.deleting or host.deleting)

    async def _is_stale(self, host: SSHHost) -> bool:
        ref = host.status.claim_ref
        assert ref
        cached = self._caches.claims.get(ref.name)
        if cached and host.serves(cached):
            return False
        # The cache may just be behind.
        claim = await self._manager.kube.get(NodeClaim, ref.name)
        return claim is None or not host.serves(claim)

    async def _take_from_dead_claim(self, host: SSHHost) -> SSHHost:
        ref = host.status.claim_ref
        assert ref

        def decide(current: SSHHost) -> HostStatus:
            if current.status.claim_ref != ref:
                raise transitions.Illegal(f"host {host.name} has another claim now")
            if self._caches.adopted_node(current) and current.state != HostState.LEAVING:
                return transitions.detach(current)  # it has not been drained, so it gets a new claim
            return transitions.reap(current, attribution.membership_of(current))

        host = await update_status(self._manager.kube, host, decide)
        message = f"NodeClaim {ref.name} no longer exists; releasing the host"
        self._manager.events.warning(host, "StaleClaim", message)
        return host

    async def _reap(self, host: SSHHost, nodes: list[Node]) -> float | None:
        kube = self._manager.kube
        if host.state != HostState.LEAVING:
            if nodes and not any([await kube.fresh(node) for node in nodes]):
                return 0.5
            if not nodes and (failure := await self._out_of_reach(host)):
                # With no Node to delete there is nothing to do but wait, and no need to write.
                return self._failed(host, failure)
            host = await update_status(kube, host, lambda current: self._entering(current, host))
        host = await add_finalizer(kube, host, names.FINALIZER)
        if failed := await leave(self._manager, self._access, host):
            return self._failed(host, failed)
        ACTIONS.labels("left").inc()
        self._manager.events.normal(host, "ZombieLeft", "ran `leave`; the host is out of the cluster")
        self._retries.pop(host.name, None)
        return None

    async def _out_of_reach(self, host: SSHHost) -> SSHError | None:
        try:
            await look_before_leaving(self._manager, self._access, host)
        except SSHError as error:
            self._access.connections.forget(host.name)
            return error
        return None

    def _entering(self, current: SSHHost, judged: SSHHost) -> HostStatus:
        if current.status.claim_ref or current.status.epoch != judged.status.epoch:
            raise transitions.Illegal(f"host {current.name} has been claimed, or has left, meanwhile")
        return transitions.reap(current, attribution.membership_of(current))

    def _failed(self, host: SSHHost, failure: Failure) -> float:
        last = self._retries.get(host.name)
        failures = last.failures + 1 if last else 1
        pause = delay(failures, 1, LONGEST_PAUSE)
        self._retries[host.name] = _Retry(failures, monotonic() + pause, _circumstances(host))

        foreign = isinstance(failure, ForeignKubelet)
        ACTIONS.labels("parked_foreign" if foreign else "leave_failed").inc()
        message = str(failure)
        if host.deleting:
            message += f". To delete the SSHHost without `leave`, annotate it {names.ABANDON}=true"
        self._manager.events.warning(host, "ForeignKubelet" if foreign else "ZombieLeaveFailed", message)
        return pause


def _is_off(host: SSHHost) -> bool:
    """False for a deleted host, so that `leave` is tried and its failure says how to abandon the host."""
    power = host.status.power
    is_resting = host.state != HostState.LEAVING and not host.deleting
    return is_resting and power is not None and power.state is PowerState.OFF


def _circumstances(host: SSHHost) -> object:
    status = host.status
    power = status.power.state if status.power else None
    answers = status.last_probe_error is None
    machine = (status.observed_boot_id, status.identity, status.stranger)
    return host.metadata.generation, host.deleting, host.parked, machine, answers, power
