"""The watches of a process. Each starts on first use, so a process needs rights only to what it reads."""

import asyncio
from contextlib import suppress
from functools import cached_property
from typing import Any

from kpssh.api import attribution, names
from kpssh.api.base import Resource
from kpssh.api.buffer import CapacityBuffer
from kpssh.api.core import DaemonSet, Lease, Namespace, Node, PodDisruptionBudget, Secret
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim, NodeOverlay, NodePool
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pause import LEASE as PAUSE_LEASE
from kpssh.api.pause import Pause, pause_in
from kpssh.api.pod import Pod
from kpssh.api.power import PowerDevice
from kpssh.api.profile import SSHJoinProfile
from kpssh.api.record import HostRecord
from kpssh.api.storage import (
    CSINode,
    LonghornReplica,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
)
from kpssh.api.values.duration import utcnow
from kpssh.api.values.identity import Identity
from kpssh.api.workloads import CronJob, RuntimeClass, StoredPodTemplate, Workload
from kpssh.fleet.observation import Observation, Verdict, judge, with_identity
from kpssh.kube.client import Kube, R
from kpssh.kube.errors import NotFound
from kpssh.kube.events import Events
from kpssh.kube.informer import Informer
from kpssh.kube.store import Index
from kpssh.planner.state.usage import Usage


def _cluster_wide(model: type[R], **options: Any) -> cached_property[Informer[R]]:
    """Declares a watch of every object of a kind, which starts on first use."""
    return cached_property(lambda caches: caches._watch(model, **options))


class Caches:
    classes = _cluster_wide(SSHNodeClass)
    profiles = _cluster_wide(SSHJoinProfile)
    pools = _cluster_wide(NodePool)
    claims = _cluster_wide(NodeClaim)
    overlays = _cluster_wide(NodeOverlay, empty_on=(404,))
    nodes = _cluster_wide(Node)
    pods = _cluster_wide(Pod, fields="status.phase!=Succeeded,status.phase!=Failed")
    daemon_sets = _cluster_wide(DaemonSet)
    budgets = _cluster_wide(PodDisruptionBudget)
    namespaces = _cluster_wide(Namespace)
    volume_claims = _cluster_wide(PersistentVolumeClaim)
    volumes = _cluster_wide(PersistentVolume)
    storage_classes = _cluster_wide(StorageClass)
    csi_nodes = _cluster_wide(CSINode)
    attachments = _cluster_wide(VolumeAttachment)
    runtime_classes = _cluster_wide(RuntimeClass, empty_on=(403, 404))
    cron_jobs = _cluster_wide(CronJob, empty_on=(403, 404))
    buffers = _cluster_wide(CapacityBuffer, empty_on=(403, 404))
    pod_templates = _cluster_wide(StoredPodTemplate, empty_on=(403, 404))

    def __init__(
        self, kube: Kube, namespace: str, events: Events | None = None, *, patient: bool = True
    ) -> None:
        """A `patient` process waits for a missing API server or CRD. A command raises the error instead."""
        self.namespace = namespace
        self.invalid: dict[str, str] = {}
        """What is wrong with each object that had to be ignored, by kind and key."""
        self.usage = Usage()
        """Empty, unless this process measures it."""
        self.workloads: dict[tuple[str, str], Workload | str] = {}
        """Those that buffers name. They are read from time to time, and not watched."""
        self.may_lack_crds = False
        """Whether a kind that the cluster lacks counts as empty, for a command that installs the CRDs."""
        self._patient = patient
        self._kube = kube
        self._events = events
        self._watches: dict[Informer[Any], asyncio.Task[None]] = {}
        self._broken: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def __aenter__(self) -> "Caches":
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._watches.values():
            task.cancel()
        await asyncio.gather(*self._watches.values(), return_exceptions=True)

    async def sync(self, *informers: Informer[Any]) -> None:
        """Waits until each informer has listed its kind. Before that, an empty cache means nothing."""
        for informer in informers:
            while not informer.synced.is_set():
                if isinstance(informer.last_error, NotFound) and (
                    self.may_lack_crds or self._is_being_torn_down()
                ):
                    informer.synced.set()
                elif informer.last_error and not self._patient:
                    raise informer.last_error
                with suppress(TimeoutError):
                    async with asyncio.timeout(1 if self._patient else 0.05):
                        await informer.synced.wait()

    def _is_being_torn_down(self) -> bool:
        """A teardown may have deleted some CRDs already, and its hosts must leave all the same."""
        return any(host.deleting for host in self.hosts)

    async def supervise(self) -> None:
        """Raises what ended a watch. A process must not go on with a cache that has stopped."""
        await self._broken

    def not_ready(self) -> list[str]:
        waiting = (informer for informer in self._watches if not informer.synced.is_set())
        return [informer.trouble or f"listing {informer.model.PLURAL}" for informer in waiting]

    def _watch(self, model: type[R], namespace: str = "", **options: Any) -> Informer[R]:
        informer = Informer(self._kube, model, namespace, on_invalid=self._invalid, **options)
        self._watches[informer] = task = asyncio.create_task(informer.run())
        task.add_done_callback(self._ended)
        return informer

    def _ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()) and not self._broken.done():
            self._broken.set_exception(error)

    def _invalid(self, obj: Resource, message: str) -> None:
        self.invalid[f"{obj.KIND}/{obj.key}"] = message
        if self._events and self._patient:
            self._events.warning(obj, "InvalidObject", f"{message}; kpssh ignores it until it is corrected")

    @cached_property
    def hosts(self) -> Informer[SSHHost]:
        return self._watch(SSHHost, self.namespace)

    @cached_property
    def devices(self) -> Informer[PowerDevice]:
        return self._watch(PowerDevice, self.namespace, empty_on=(404,))

    @cached_property
    def records(self) -> Informer[HostRecord]:
        """Only the dashboard watches these."""
        return self._watch(HostRecord, self.namespace, empty_on=(403, 404))

    @cached_property
    def secrets(self) -> Informer[Secret]:
        # Helm keeps each revision of a release, whole, in a Secret of this namespace.
        return self._watch(Secret, self.namespace, fields="type!=helm.sh/release.v1")

    @cached_property
    def leases(self) -> Informer[Lease]:
        return self._watch(Lease, self.namespace, labels=names.ROLE)

    @property
    def pause(self) -> Pause | None:
        return pause_in(self.leases.get(PAUSE_LEASE), utcnow())

    @cached_property
    def providers(self) -> Informer[Lease]:
        """The Lease of each installation's provider, in any namespace."""
        return self._watch(Lease, labels=f"{names.ROLE}=provider", empty_on=(403,))

    @cached_property
    def registered(self) -> Index[Node]:
        """Registered Nodes, by their own name, their claim's name and their host's key."""
        return self.nodes.index(
            lambda node: (
                [node.name, node.claim_ref and node.claim_ref[0], attribution.named_host(node)]
                if node.registered
                else []
            )
        )

    @cached_property
    def replicas(self) -> Informer[LonghornReplica]:
        # A person who runs a command may have no rights to Longhorn's kinds, so 403 counts as empty.
        return self._watch(LonghornReplica, empty_on=(404,) if self._patient else (403, 404))

    @cached_property
    def kept_by_host(self) -> Index[Node]:
        return self.nodes.index(lambda node: [attribution.keeper(node)])

    @cached_property
    def nodes_by_taint(self) -> Index[Node]:
        return self.nodes.index(lambda node: [taint.key for taint in node.spec.taints])

    @cached_property
    def _pods_by_binding(self) -> Index[Pod]:
        return self.pods.index(lambda pod: ["unbound"] if pod.active and not pod.spec.node_name else [])

    def unbound_pods(self) -> list[Pod]:
        return self._pods_by_binding["unbound"]

    @cached_property
    def pods_by_node(self) -> Index[Pod]:
        return self.pods.index(lambda pod: [pod.spec.node_name])

    @cached_property
    def hosts_by_claim_uid(self) -> Index[SSHHost]:
        return self.hosts.index(lambda host: [host.status.claim_ref.uid if host.status.claim_ref else None])

    @cached_property
    def claims_by_namespace(self) -> Index[NodeClaim]:
        return self.claims.index(lambda claim: [claim.pool_namespace if claim.ours else None])

    @cached_property
    def hosts_by_boot(self) -> Index[SSHHost]:
        return self.hosts.index(lambda host: [host.status.observed_boot_id])

    @cached_property
    def hosts_by_secret(self) -> Index[SSHHost]:
        return self.hosts.index(lambda host: host.secret_names)

    @cached_property
    def successors(self) -> Index[NodeClaim]:
        """Claims, indexed by the name of the claim that each succeeds."""
        return self.claims.index(lambda claim: [claim.annotations.get(names.SUCCEEDS)])

    @cached_property
    def _hosts_by_mark(self) -> Index[SSHHost]:
        return self.hosts.index(attribution.host_marks)

    @cached_property
    def _nodes_by_mark(self) -> Index[Node]:
        return self.nodes.index(attribution.node_marks)

    @cached_property
    def _hosts_by_identity(self) -> Index[SSHHost]:
        return self.hosts.index(lambda host: _parts(host.status.identity))

    @cached_property
    def _hosts_by_stranger(self) -> Index[SSHHost]:
        return self.hosts.index(lambda host: _parts(host.status.stranger))

    def lookalikes(self, host: SSHHost, boot_id: str | None = None) -> list[SSHHost]:
        """Every other host that may be confused with this one. `identity_conflict` judges them."""
        status = host.status
        found = [
            *(peer for boot in {status.observed_boot_id, boot_id} for peer in self.hosts_by_boot[boot]),
            *(peer for part in _parts(status.identity) for peer in self._hosts_by_stranger[part]),
            *(peer for part in _parts(status.stranger) for peer in self._hosts_by_identity[part]),
        ]
        others = {peer.name: peer for peer in found if peer.uid != host.uid}
        return [others[name] for name in sorted(others)]

    def judge(self, host: SSHHost, seen: Observation) -> Verdict:
        boot_id = seen.facts.boot_id if seen.facts else None
        peers = self.lookalikes(host.but(status=with_identity(host, seen)))
        return judge(host, seen, self.nodes_like(host, boot_id), peers, self.nodes.get(host.name))

    def nodes_like(self, host: SSHHost, boot_id: str | None = None) -> list[Node]:
        """Every Node that may be this host's, except dormant ones. `attribution` decides which really are."""
        marks = [*attribution.host_marks(host), boot_id]
        found = {node.uid: node for mark in marks for node in self._nodes_by_mark[mark]}
        # A membership ends only once its Node has gone or is kept. The watch may not have said so yet.
        ended, current = (
            each and each.node_uid for each in (host.status.last_membership, host.status.membership)
        )
        return [
            node
            for node in found.values()
            if not (node.released or node.dormant)
            and (node.kept or node.adopted or node.uid != ended or ended == current)
        ]

    def adopted_node(self, host: SSHHost) -> Node | None:
        """The Node that bears the marks of this host's adoption, dormant or not."""
        node = self.nodes.get(host.name)
        return node if node and node.adopted_as and attribution.named_host(node) == host.key else None

    def is_given_back(self, host: SSHHost) -> bool:
        """Whether to release the host. An EKS Hybrid Node that is still joining leaves like any other."""
        return host.released and (
            host.adopted or self.adopted_node(host) is not None or not host.status.claim_ref
        )

    def node_of(self, claim: NodeClaim) -> Node | None:
        """The claim's registered Node."""
        node = self.nodes.get(claim.status.node_name)
        return node if node and attribution.is_node_of(node, claim) else None

    def claim_of(self, node: Node | None) -> NodeClaim | None:
        """The Node's claim, if it is kpssh's. Other providers' Nodes have NodeClaims too."""
        claim = self.claims.get(node.claim_ref[0]) if node and node.claim_ref else None
        return claim if claim and claim.ours and node and attribution.is_node_of(node, claim) else None

    def billed_nodes(self, host: SSHHost) -> list[Node]:
        """The host's Nodes, including a kept one."""
        return list(
            {node.uid: node for node in (*self.nodes_of(host), *self.kept_by_host[host.key])}.values()
        )

    def nodes_of(self, host: SSHHost) -> list[Node]:
        return [node for node in self.nodes_like(host) if attribution.is_ours(node, host)]

    def hosts_of(self, node: Node) -> list[SSHHost]:
        like = {host.uid: host for mark in attribution.node_marks(node) for host in self._hosts_by_mark[mark]}
        return [host for host in like.values() if attribution.is_ours(node, host)]


def _parts(identity: Identity | None) -> list[str | None]:
    return [identity.serial, identity.uuid, identity.mac] if identity else []
