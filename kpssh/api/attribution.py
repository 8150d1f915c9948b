"""Decides which Nodes are kpssh's. Any other Node is never stopped, deleted or powered off.

Neither an address nor a name attributes anything: anyone can join a machine by hand under both.
"""

import math
from collections.abc import Iterable

from kpssh.api import names
from kpssh.api.core import Node
from kpssh.api.host import HostState, Membership, SSHHost
from kpssh.api.karpenter import REGISTERED, NodeClaim

# The seconds by which our clock may differ from the API server's.
_CLOCK_SLACK = 5


def is_ours(node: Node, host: SSHHost) -> bool:
    provider_id, status = node.spec.provider_id, host.status
    if host.adopted or node.adopted:
        return host.adopted and node.adopted and named_host(node) == host.key
    if provider_id.startswith(names.PROVIDER_SCHEME):
        return provider_id == host.static_provider_id
    if named_host(node) == host.key and (node.kept or (node.registered and is_blank(host))):
        return True
    if provider_id and provider_id == status.provider_id:
        return True
    records = (record for record in (status.membership, status.last_membership) if record)
    if any(
        node.uid == record.node_uid or (provider_id and provider_id == record.provider_id)
        for record in records
    ):
        return True
    return status.membership is not None and _came_from_join(node, host, status.membership)


def is_node_of(node: Node, claim: NodeClaim) -> bool:
    """The one rule that pairs a NodeClaim with its Node.

    Registration marks the Node with its claim. Until then, the claim gets the Node of its host.
    """
    if node.claim_ref or claim.status.holds(REGISTERED):
        return node.claim_ref == (claim.name, claim.uid)
    return not node.released and not {node.spec.provider_id, keeper(node)}.isdisjoint(_expected(claim))


def _expected(claim: NodeClaim) -> list[str]:
    host = f"{claim.pool_namespace}/{claim.host_name}"
    return [claim.status.provider_id or f"{names.PROVIDER_SCHEME}{host}", host]


def nodes_by_claim(claims: Iterable[NodeClaim], nodes: Iterable[Node]) -> dict[str, Node]:
    """Applies `is_node_of` to a whole snapshot. The keys are the names of the claims."""
    marked, unmarked = {}, {}
    for node in nodes:
        if claim_ref := node.claim_ref:
            marked[claim_ref] = node
        else:
            unmarked[node.spec.provider_id] = unmarked[keeper(node)] = node
    paired = {}
    for claim in claims:
        meta = claim.metadata
        if found := marked.get((meta.name, meta.uid)):
            paired[meta.name] = found
        elif unmarked:
            for key in _expected(claim)[::-1]:
                if (found := unmarked.get(key)) and is_node_of(found, claim):
                    paired[meta.name] = found
    return paired


def named_host(node: Node) -> str | None:
    """The key of the SSHHost that the Node's annotations name."""
    notes = node.annotations
    return f"{notes.get(names.POOL_NAMESPACE)}/{notes[names.HOST]}" if names.HOST in notes else None


def keeper(node: Node) -> str | None:
    """The key of the SSHHost that a kept or adopted Node belongs to, whatever its providerID."""
    return named_host(node) if node.kept or node.adopted else None


def is_blank(host: SSHHost) -> bool:
    """Whether the status records nothing that kpssh has ever done on the host."""
    status = host.status
    return not (status.epoch or status.claim_ref or status.membership or status.last_membership)


def is_restored(host: SSHHost) -> bool:
    """Whether the SSHHost may be a restored copy: its status is blank, or older than the object itself."""
    since, born = host.status.membership and host.status.membership.since, host.metadata.creation_timestamp
    return is_blank(host) or bool(since and born and (born - since).total_seconds() > _CLOCK_SLACK)


def forgotten_node(host: SSHHost, nodes: Iterable[Node]) -> Node | None:
    """The registered Node of a host whose status may have been lost. It is no zombie, and may run pods."""
    if not is_restored(host) or host.state == HostState.LEAVING or names.ABANDON in host.annotations:
        return None
    return next((node for node in nodes if node.registered), None)


def _came_from_join(node: Node, host: SSHHost, membership: Membership) -> bool:
    """Whether the open membership's join created this unrecorded Node. No kubelet ran before that join."""
    tainted = node.has_taint(names.UNREGISTERED)
    # After a reboot the boot id is not enough: someone may have joined the machine by hand since.
    rebooted = tainted and node.boot_id == host.status.observed_boot_id
    if membership.node_uid:
        return rebooted and node.name == membership.node_name and not node.spec.provider_id
    created, since = node.metadata.creation_timestamp, membership.since
    age = (since - created).total_seconds() if created and since else math.inf
    if membership.boot_id:
        # A Node of this boot that predates the join was left behind by someone else's kubelet.
        return rebooted or (node.boot_id == membership.boot_id and (tainted or age < _CLOCK_SLACK))
    # An older shim reports no boot. Creation times are in whole seconds.
    addresses = {each.address for each in node.status.addresses}
    return tainted and age < 1 and not addresses.isdisjoint(_addresses(host))


def _addresses(host: SSHHost) -> list[str]:
    return [host.spec.address, host.node_address]


def host_marks(host: SSHHost) -> list[str | None]:
    """The keys under which a host is indexed. Its Node always has one of them among its `node_marks`."""
    status = host.status
    marks = [
        host.key,
        host.static_provider_id,
        status.provider_id,
        status.observed_boot_id,
        *_addresses(host),
    ]
    for record in (status.membership, status.last_membership):
        if record:
            marks += [record.node_uid, record.provider_id, record.boot_id]
    return marks


def node_marks(node: Node) -> list[str | None]:
    addresses = (each.address for each in node.status.addresses)
    return [node.uid, node.spec.provider_id, node.boot_id, named_host(node), *addresses]


def with_node(membership: Membership, node: Node) -> Membership:
    """Records the Node, so that it is known again if it ever returns."""
    provider_id = node.spec.provider_id or membership.provider_id
    return membership.but(node_name=node.name, node_uid=node.uid, provider_id=provider_id)


def membership_of(host: SSHHost) -> Membership:
    """The open membership, or a stand-in for one.

    There is none if our kubelet came back after `leave`, or if karpenter-provider-ssh joined the host.
    """
    status = host.status
    if status.membership:
        return status.membership
    if status.last_membership:
        return status.last_membership.but(leave_error=None)
    installed = (status.installed_profile or "").partition("@")[0]
    return Membership(profile=installed, provider_id=status.provider_id)


def zombie(host: SSHHost, nodes: list[Node]) -> tuple[str, str] | None:
    """A reason and a message if the host may be in the cluster with no claim. `nodes` are its Nodes."""
    membership = host.status.membership
    # An adopted worker's kubelet starts at every boot.
    nodes = [] if host.adopted else nodes
    if host.status.claim_ref or not (nodes or membership or host.state == HostState.LEAVING):
        return None
    leave_error = membership and membership.leave_error
    failure = f"; the last `leave` failed: {leave_error}" if leave_error else ""
    if node := forgotten_node(host, nodes):
        return "StatusLost", f"it runs Node {node.name}, and its status was lost; the provider rebuilds that"
    if nodes and not nodes[0].kept:
        return "NodeWithoutClaim", f"Node {nodes[0].name} has no NodeClaim; the reaper removes it{failure}"
    return "LeaveOwed", f"the host stays out of the pool until the reaper has run `leave` on it{failure}"
