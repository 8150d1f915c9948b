"""Disposes of a Node whose host has left: it is deleted, unless it is adopted or holds data."""

from contextlib import suppress

from kpssh.api import names
from kpssh.api.base import Json
from kpssh.api.conditions import READY
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.api.storage import LonghornReplica, PersistentVolume, PersistentVolumeClaim
from kpssh.api.values.duration import utcnow
from kpssh.fleet import adopted_nodes
from kpssh.fleet.cordon import closing, cordoning
from kpssh.fleet.runtime.manager import Manager
from kpssh.kube.client import Kube
from kpssh.kube.errors import Conflict, NotFound
from kpssh.kube.writes import combined, remove_finalizer, update
from kpssh.planner.state.anchors import Anchors
from kpssh.planner.state.taints import DISRUPTED, OUT_OF_SERVICE

_EXCLUDED = {names.EXCLUDE_DISRUPTION: adopted_nodes.PASSING_LABELS[names.EXCLUDE_DISRUPTION]}


async def current_anchors(manager: Manager) -> Anchors:
    """Reads storage uncached. Claims come first, so that a volume being bound shows in at least one list."""
    kube = manager.kube
    claims, volumes = await kube.list(PersistentVolumeClaim), await kube.list(PersistentVolume)
    try:
        replicas = await kube.list(LonghornReplica)
    except NotFound:
        replicas = []
    return Anchors(manager.caches.nodes, volumes, claims, replicas)


async def keep_or_delete(manager: Manager, node: Node, host: SSHHost | str, *, stopped: bool = False) -> bool:
    """Returns whether the Node was kept. `host` is only a name if the SSHHost is gone. `stopped` means that
    the kubelet is known to have stopped."""
    host_name, present = (host, None) if isinstance(host, str) else (host.name, host)
    if node.adopted:
        await _keep_adopted(manager.kube, node, stopped)
        return True
    if not (names.HOST in node.annotations or names.NODE_CLASS in node.labels):
        # A zombie can lack every mark of kpssh's, and the chart's policy lets kpssh touch only marked Nodes.
        notes = {names.HOST: host_name, names.POOL_NAMESPACE: manager.caches.namespace}
        with suppress(NotFound, Conflict):
            node = await manager.kube.patch(node, {"metadata": {"annotations": notes}}, unchanged=False)
    if not (reason := (await current_anchors(manager)).reason_to_keep(node, present)):
        await delete_node(manager.kube, node)
        return False
    if not node.kept:
        manager.events.normal(node, "NodeKept", f"it stays while host {host_name} is out, as {reason}")
    await keep_node(manager, node, host_name, reason, stopped=stopped)
    return True


async def keep_node(
    manager: Manager, node: Node, host_name: str, reason: str, *, stopped: bool = False
) -> None:
    notes = {names.KEPT: reason, names.HOST: host_name, names.POOL_NAMESPACE: manager.caches.namespace}
    # The status goes first: a kept Node that looks Ready would be taken for a zombie.
    node = await update(
        manager.kube, node, lambda now: combined(closing(now), stopped and _silence(now)), "status"
    )
    await update(manager.kube, node, lambda now: combined(cordoning(now), _keeping(now, notes)))


async def _keep_adopted(kube: Kube, node: Node, stopped: bool) -> None:
    if stopped:
        node = await update(kube, node, lambda now: combined(closing(now), _silence(now)), "status")
    await update(kube, node, adopted_nodes.keeping)


def _silence(node: Node) -> Json | None:
    """Marks the Node Ready=Unknown now. The control plane would send it traffic for up to another minute."""
    if (ready := node.status.condition(READY)) and ready.status == "Unknown":
        return None
    status = node.status.with_condition(READY, None, utcnow(), "NodeKept", "kpssh has stopped the kubelet")
    return {"status": {"conditions": status.conditions}}


def _keeping(node: Node, notes: dict[str, str]) -> Json | None:
    meta = node.metadata
    taints = [each for each in (DISRUPTED, OUT_OF_SERVICE) if not any(map(each.same, node.spec.taints))]
    excluded = names.EXCLUDE_DISRUPTION in node.labels
    if excluded and not taints and notes.items() <= node.annotations.items():
        return None
    return {
        "metadata": {
            "annotations": {**notes, names.NODE_CLAIM: None},
            # Without this label, a mostly sleeping cluster would stop evicting pods from failed Nodes.
            "labels": {names.INITIALIZED: None} | ({} if excluded else _EXCLUDED),
            "finalizers": [each for each in meta.finalizers if each != names.TERMINATION],
            "ownerReferences": [each for each in meta.owner_references if each.kind != "NodeClaim"],
        },
        "spec": {"taints": [*node.spec.taints, *taints]},
    }


async def delete_node(kube: Kube, node: Node) -> None:
    # The finalizer goes first: a Node that lingers with a deletionTimestamp makes Karpenter provision for it.
    await remove_finalizer(kube, node, names.TERMINATION)
    await kube.delete(node)
    # Registration may have added the finalizer since `node` was read. After the delete it cannot.
    if held := await kube.fresh(node):
        await remove_finalizer(kube, held, names.TERMINATION)
