"""Detects drift: a claim that no longer matches its NodePool, SSHNodeClass or join profile."""

from datetime import datetime, timedelta

from kpssh.api import karpenter, names
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim, NodePool
from kpssh.api.maintenance import MaintenanceStep
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.profile import SSHJoinProfile
from kpssh.planner.rules.requirements import satisfies

# A host's labels are often edited in steps, so a claim younger than this does not drift because of them.
RELABELLING = timedelta(hours=1)
CA_DRIFT = "ClusterCADrift"
MAINTENANCE = "Maintenance"
_POOL = (names.NODE_POOL_HASH, names.NODE_POOL_HASH_VERSION)
_CLASS = (names.NODE_CLASS_HASH, names.NODE_CLASS_HASH_VERSION)


def _differs(claim: NodeClaim, keys: tuple[str, str], current: str) -> bool:
    stamped, version = (claim.annotations.get(key) for key in keys)
    return version == names.HASH_VERSION and stamped not in (None, current)


def restamps(claim: NodeClaim, pool: NodePool | None, node_class: SSHNodeClass | None) -> dict[str, str]:
    """The annotations that update hashes of another hash version. A drifted claim keeps its old hash."""
    changes = {}
    for (key, version_key), source in ((_POOL, pool), (_CLASS, node_class)):
        if source and key in claim.annotations and claim.annotations.get(version_key) != names.HASH_VERSION:
            changes[version_key] = names.HASH_VERSION
            if not claim.status.holds(karpenter.DRIFTED):
                changes[key] = source.hash
    if node_class and node_class.status.ca_digest and names.CA_DIGEST not in claim.annotations:
        changes[names.CA_DIGEST] = node_class.status.ca_digest
    return changes


def is_relabelled(claim: NodeClaim, node_class: SSHNodeClass | None, host: SSHHost | None) -> bool:
    if host is None or node_class is None or node_class.spec.host_selector.fault:
        return False
    return (
        not node_class.selects(host)
        or claim.labels.get(names.INSTANCE_TYPE, host.host_class) != host.host_class
    )


def _has_other_profile(claim: NodeClaim, profile: SSHJoinProfile) -> bool:
    joined_with = claim.status.image_id or ""
    return "@" in joined_with and joined_with != profile.release


def is_upgrade(claim: NodeClaim, node_class: SSHNodeClass, profile: SSHJoinProfile) -> bool:
    """Whether the claim's host would join again with another profile, or with other settings."""
    changed = _differs(claim, _CLASS, node_class.hash) or _has_other_profile(claim, profile)
    return changed and not node_class.adopts


def maintenance_drift(host: SSHHost | None) -> tuple[str, str] | None:
    """A node is drained for its maintenance as if it had drifted."""
    is_called = host and host.turn and host.turn.step is MaintenanceStep.PREPARING
    return (MAINTENANCE, "it is the host's turn for maintenance") if is_called else None


def drift(
    claim: NodeClaim,
    pool: NodePool,
    node_class: SSHNodeClass | None,
    profile: SSHJoinProfile | None,
    host: SSHHost | None,
    now: datetime,
) -> tuple[str, str] | None:
    """The drift's reason and message. A deleted class or profile is not drift: nothing could replace it."""
    if host and host.adopted:
        return None  # joining again would change nothing
    ca = node_class and node_class.status.ca_digest
    if ca and claim.annotations.get(names.CA_DIGEST, ca) != ca:
        return CA_DRIFT, "the cluster's CA has changed since the host joined"
    if host and (joined := host.status.membership) and joined.address not in (None, host.node_address):
        return "AddressDrift", f"the host joined as {joined.address}, and is now {host.node_address}"
    if _differs(claim, _POOL, pool.hash):
        return "NodePoolDrifted", f"the template of NodePool {pool.name} has changed"
    if not satisfies(pool.spec.template.spec.requirements, claim.labels):
        return "RequirementsDrifted", f"the node does not meet the requirements of NodePool {pool.name}"
    if node_class and _differs(claim, _CLASS, node_class.hash):
        return "NodeClassDrift", f"SSHNodeClass {node_class.name} has changed"
    if profile and _has_other_profile(claim, profile):
        was = claim.status.image_id
        return "ProfileDrift", f"the host joined with {was}, and the profile is now {profile.release}"
    born = claim.metadata.creation_timestamp or now
    if is_relabelled(claim, node_class, host) and now >= born + RELABELLING:
        message = "the host's class has changed, or its SSHNodeClass no longer selects it"
        return "InstanceTypeNotFound", message
    return None
