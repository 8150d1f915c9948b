"""The planner's view of the cluster, taken from the caches."""

from typing import Any

from kpssh.api.core import Lease
from kpssh.api.values.clock import monotonic
from kpssh.api.values.duration import utcnow
from kpssh.fleet.runtime.manager import Manager
from kpssh.kube.informer import Informer
from kpssh.planner.state.snapshot import Snapshot

# The role of the provider that joins and leaves one segment's hosts.
HOST_WORK = "provider-hosts"


def planning_caches(manager: Manager) -> dict[str, Informer[Any]]:
    """The informers behind a `Snapshot`, by field name. Sync them before taking a snapshot."""
    caches = manager.caches
    same = (
        *("hosts", "classes", "pools", "claims", "nodes", "pods", "daemon_sets", "profiles", "overlays"),
        *("volume_claims", "volumes", "storage_classes", "csi_nodes", "namespaces", "budgets", "replicas"),
        *("runtime_classes", "cron_jobs", "buffers", "pod_templates"),
    )
    return {name: getattr(caches, name) for name in same} | {"power_devices": caches.devices}


def take_snapshot(manager: Manager, **fields: Any) -> Snapshot:
    objects: dict[str, Any] = {name: list(cache) for name, cache in planning_caches(manager).items()}
    segments = {host.segment for host in objects["hosts"]}
    dead = frozenset(segment for segment in segments if not is_segment_alive(manager, segment))
    objects |= {"dead_segments": dead, "usage": manager.caches.usage, "pause": manager.caches.pause}
    return Snapshot(now=utcnow(), workloads=manager.caches.workloads, **(objects | fields))


def is_segment_alive(manager: Manager, segment: str) -> bool:
    return manager.liveness.alive(manager.settings.lease_name(HOST_WORK, segment))


async def until_segment_lost(manager: Manager, segment: str) -> float:
    """Seconds until a silent segment counts as lost, and others may finish its work. Outlasts a failover."""
    name = manager.settings.lease_name(HOST_WORK, segment)
    cached = manager.caches.leases.get(name)
    patience = 3 * max(manager.settings.lease_duration, cached.spec.lease_duration_seconds if cached else 0)
    # While the API server was down nobody could renew, so only silence during our own term counts.
    if (left := patience - min(manager.liveness.silence(name), monotonic() - manager.since)) > 0:
        return left
    # Our own watch may have stalled, so compare the cached Lease with an uncached read.
    current = await manager.kube.get(Lease, name, manager.caches.namespace)
    return 0 if (cached and cached.spec) == (current and current.spec) else manager.settings.lease_duration
