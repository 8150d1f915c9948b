"""Registration: the host's Node is found, and given the claim's labels, taints and finalizer."""

from kpssh.api import attribution, karpenter, names
from kpssh.api.base import Json
from kpssh.api.core import Node
from kpssh.api.host import HostStatus, SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.profile import SSHJoinProfile
from kpssh.api.transitions import Illegal
from kpssh.api.values.clock import monotonic
from kpssh.fleet import adopted_nodes
from kpssh.fleet.cordon import cordoning
from kpssh.fleet.runtime.manager import Manager
from kpssh.fleet.snapshots import until_segment_lost
from kpssh.kube.writes import combined, update, update_status
from kpssh.planner.state.anchors import from_claim
from kpssh.planner.state.taints import OUT_OF_SERVICE
from kpssh.provider.nodeclaim.admission import due_daemon_sets
from kpssh.provider.nodeclaim.conditions import record_progress
from kpssh.provider.nodeclaim.retire import after_failure, retire


async def register(manager: Manager, claim: NodeClaim, host: SSHHost, since: float) -> float | None:
    """`since` is the monotonic time at which this leader first saw the launch, or later the end of `join`."""
    # Until `membership` is set, any Node of the host is left over from an earlier claim.
    nodes = manager.caches.nodes_of(host) if host.status.membership else []
    if len(nodes) > 1:
        message = f"Nodes {', '.join(sorted(node.name for node in nodes))} all belong to host {host.name}"
        progress = (karpenter.REGISTERED, False, "MultipleNodesFound", message)
        claim = await record_progress(manager.kube, claim, progress)
    # Under `providerIDSource: Adopt`, a cloud controller sets the providerID a moment after registration.
    own = None if host.adopted or len(nodes) != 1 else nodes[0].spec.provider_id
    if len(nodes) != 1 or not (provider_id := own or claim.status.provider_id):
        return await _await_node(manager, claim, host, since)
    node = nodes[0]

    await update_status(manager.kube, host, lambda current: with_node(current, claim, node, provider_id))
    if node.adopted or (node.adopted_as and not node.registered and not node.kept):
        await update(manager.kube, node, lambda current: adopted_nodes.pairing(current, claim))
    else:
        await _register_joined(manager, claim, node, provider_id)
    registered = (karpenter.REGISTERED, True, "", "")
    await record_progress(manager.kube, claim, registered, node_name=node.name, provider_id=provider_id)
    return None


async def _register_joined(manager: Manager, claim: NodeClaim, node: Node, provider_id: str) -> None:
    if not node.has_taint(names.UNREGISTERED) and names.REGISTERED not in node.labels:
        message = (
            f"Node {node.name} registered without {names.UNREGISTERED}; pass $KPSSH_TAINTS to the kubelet"
        )
        manager.events.warning(claim, "UnregisteredTaintMissing", message)
    if not node.spec.provider_id:
        message = f"Node {node.name} registered with no providerID; pass $KPSSH_PROVIDER_ID to the kubelet"
        manager.events.warning(claim, "ProviderIDMissing", message)
    cordon = names.ERRAND in claim.annotations or bool(
        due_daemon_sets(manager.caches.daemon_sets, claim, node)
    )
    await update(manager.kube, node, lambda current: registration_patch(claim, current, provider_id, cordon))


def with_node(host: SSHHost, claim: NodeClaim, node: Node, provider_id: str) -> HostStatus:
    if not host.serves(claim):
        raise Illegal(f"host {host.name} no longer serves {claim.name}")
    membership = attribution.with_node(attribution.membership_of(host), node)
    version = node.status.node_info.kubelet_version or None
    return host.status.but(membership=membership, provider_id=provider_id, kubelet_version=version)


def registration_patch(claim: NodeClaim, node: Node, provider_id: str, cordon: bool = False) -> Json | None:
    """Registers the Node in one patch, sent only once, so that a removed startup taint is never put back."""
    if node.claim_ref and attribution.is_node_of(node, claim):
        return None
    synced = node.labels.get(names.DO_NOT_SYNC_TAINTS) != "true"
    stale = {names.UNREGISTERED}
    if node.kept:
        stale |= {names.DISRUPTED, *(from_claim(node).taints if synced else ())}
    taints = [
        taint
        for taint in node.spec.taints
        if taint.key not in stale and (taint.key, taint.value) != (OUT_OF_SERVICE.key, OUT_OF_SERVICE.value)
    ]
    if synced:
        # A kubelet that got our taints got the startup taints too, so a missing one has been lifted.
        startup = () if node.has_taint(names.UNREGISTERED) else claim.spec.startup_taints
        taints += [new for new in (*claim.spec.taints, *startup) if not any(map(new.same, taints))]
    annotations = {
        key: value
        for key, value in claim.annotations.items()
        if not key.startswith(("kubectl.", names.ERRAND))
    }
    return combined(
        node.kept and _unkeeping(node),
        {
            "metadata": {
                "labels": {**claim.labels, names.REGISTERED: "true"},
                "annotations": annotations,
                "finalizers": list(dict.fromkeys((*node.metadata.finalizers, names.TERMINATION))),
            },
            "spec": {"taints": taints, "providerID": provider_id},
        },
        pairing(node, claim, owned=not node.kept and names.ADOPTED not in claim.annotations),
        cordon and cordoning(node),
    )


def _unkeeping(node: Node) -> Json:
    """The patch that removes what a kept Node has from its sleep and from its last claim."""
    stale = from_claim(node)
    ours = adopted_nodes.PASSING_LABELS
    labels = [*stale.labels, *(key for key, value in ours.items() if node.labels.get(key) == value)]
    annotations = [*stale.annotations, names.KEPT, names.FROM_CLAIM]
    return {"metadata": {"labels": dict.fromkeys(labels), "annotations": dict.fromkeys(annotations)}}


def pairing(node: Node, claim: NodeClaim, *, owned: bool) -> Json | None:
    """The patch that marks a Node with its claim. An `owned` Node is garbage-collected with it."""
    others = [owner for owner in node.metadata.owner_references if owner.kind != claim.KIND]
    if owned:
        return {"metadata": {"ownerReferences": [*others, claim.as_owner()]}}
    note = {names.NODE_CLAIM: f"{claim.name}/{claim.uid}"}
    if note.items() <= node.annotations.items():
        return None
    return {"metadata": {"ownerReferences": others, "annotations": note}}


def has_joined(host: SSHHost) -> bool:
    return bool(host.status.membership and host.status.membership.joined_at)


def time_allowed(host: SSHHost, profile: SSHJoinProfile | None, patience: float) -> float:
    """Seconds allowed for registration: from the end of `join`, or from launch plus the scripts' timeouts."""
    if has_joined(host) or profile is None:
        return patience
    return profile.timeout("install") + profile.timeout("join") + patience


async def _await_node(manager: Manager, claim: NodeClaim, host: SSHHost, since: float) -> float | None:
    if not (segment_left := await until_segment_lost(manager, host.segment)):
        message = f"no provider is running for segment {host.segment!r} of host {host.name}"
        manager.events.warning(claim, "JoinFailed", message)
        await retire(manager, claim, "launch_timeout")
        return None
    profile = manager.caches.profiles.get((claim.status.image_id or "").partition("@")[0])
    left = since + time_allowed(host, profile, manager.settings.registration_timeout) - monotonic()
    if left > 0:
        return min(left, segment_left)

    reason = "JoinFailed" if claim.status.provider_id else "AdoptFailed"
    missing = "registered" if claim.status.provider_id else "reported a providerID"
    message = (
        f"no Node of host {host.name} {missing} in time. Check that the bootstrap RBAC is applied, that "
        "the host reaches the API server, and that no cloud controller manager deletes the Node: "
        "`kpssh doctor`, and `journalctl -u kubelet` on the host"
    )
    await update_status(
        manager.kube, host, lambda now: after_failure(now, reason, message) if now.serves(claim) else None
    )
    for subject in (claim, host):
        manager.events.warning(subject, reason, message)
    await retire(manager, claim, "registration_timeout")
    return None
