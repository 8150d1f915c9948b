"""Everything that a plan depends on, as frozen models."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime

from kpssh.api.base import Resource
from kpssh.api.buffer import CapacityBuffer
from kpssh.api.core import DaemonSet, Namespace, Node, PodDisruptionBudget
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim, NodeOverlay, NodePool
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pause import Pause
from kpssh.api.pod import Pod
from kpssh.api.power import PowerDevice
from kpssh.api.profile import SSHJoinProfile
from kpssh.api.storage import CSINode, LonghornReplica, PersistentVolume, PersistentVolumeClaim, StorageClass
from kpssh.api.workloads import CronJob, RuntimeClass, StoredPodTemplate, Workload
from kpssh.planner.state.usage import Usage


@dataclass(frozen=True)
class Snapshot:
    """Holds other providers' pools, claims and nodes too. The order of a sequence never matters."""

    now: datetime
    hosts: Sequence[SSHHost] = ()
    classes: Sequence[SSHNodeClass] = ()
    pools: Sequence[NodePool] = ()
    claims: Sequence[NodeClaim] = ()
    nodes: Sequence[Node] = ()
    pods: Sequence[Pod] = ()
    daemon_sets: Sequence[DaemonSet] = ()
    profiles: Sequence[SSHJoinProfile] = ()
    overlays: Sequence[NodeOverlay] = ()
    volume_claims: Sequence[PersistentVolumeClaim] = ()
    volumes: Sequence[PersistentVolume] = ()
    storage_classes: Sequence[StorageClass] = ()
    csi_nodes: Sequence[CSINode] = ()
    namespaces: Sequence[Namespace] = ()
    budgets: Sequence[PodDisruptionBudget] = ()
    power_devices: Sequence[PowerDevice] = ()
    replicas: Sequence[LonghornReplica] = ()
    runtime_classes: Sequence[RuntimeClass] = ()
    cron_jobs: Sequence[CronJob] = ()
    buffers: Sequence[CapacityBuffer] = ()
    pod_templates: Sequence[StoredPodTemplate] = ()
    workloads: Mapping[tuple[str, str], Workload | str] = field(default_factory=dict)
    """The workloads that buffers name, by kind and key, or why one could not be read."""
    usage: Usage = field(default_factory=Usage)
    pause: Pause | None = None
    dead_segments: Set[str] = frozenset()
    hints: Mapping[str, str] = field(default_factory=dict)
    """Where the previous plan put each pod: its `Plan.hints`."""
    distrusted: Set[str] = frozenset()
    """Keys of pods that the scheduler keeps refusing. They may not count on room on a settled node."""

    def profile_of(self, node_class: SSHNodeClass) -> SSHJoinProfile | None:
        return next(
            (each for each in self.profiles if each.name == node_class.spec.join_profile_ref.name), None
        )


FIELDS: dict[type[Resource], str] = {
    SSHHost: "hosts",
    SSHNodeClass: "classes",
    NodePool: "pools",
    NodeClaim: "claims",
    Node: "nodes",
    Pod: "pods",
    DaemonSet: "daemon_sets",
    SSHJoinProfile: "profiles",
    NodeOverlay: "overlays",
    PersistentVolumeClaim: "volume_claims",
    PersistentVolume: "volumes",
    StorageClass: "storage_classes",
    CSINode: "csi_nodes",
    Namespace: "namespaces",
    PodDisruptionBudget: "budgets",
    PowerDevice: "power_devices",
    LonghornReplica: "replicas",
    RuntimeClass: "runtime_classes",
    CronJob: "cron_jobs",
    CapacityBuffer: "buffers",
    StoredPodTemplate: "pod_templates",
}
# These count as empty for an account that may not list them.
OPTIONAL = (RuntimeClass, CronJob, CapacityBuffer, StoredPodTemplate)
