"""Launch: a NodeClaim is created for a host, and then wins that host by compare-and-swap."""

from kpssh.api import karpenter, names, transitions
from kpssh.api.base import Json
from kpssh.api.conditions import READY
from kpssh.api.host import HostState, HostStatus, SSHHost
from kpssh.api.karpenter import NodeClaim, NodePool
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.profile import SSHJoinProfile
from kpssh.api.values.clock import monotonic
from kpssh.api.values.duration import NEVER, utcnow
from kpssh.api.values.quantity import Amounts, quantities
from kpssh.fleet.runtime.manager import Manager
from kpssh.fleet.snapshots import take_snapshot
from kpssh.kube.errors import NotFound
from kpssh.kube.writes import update_status
from kpssh.planner.state.offers import Offer, may_get_offer, offer, offer_for_claim
from kpssh.planner.state.pools import class_obstacle
from kpssh.planner.state.snapshot import Snapshot
from kpssh.provider.metrics import CLAIMS_CREATED
from kpssh.provider.nodeclaim.conditions import record_progress, with_progress
from kpssh.provider.nodeclaim.retire import retire

# Room for the generated suffix, in a name that also becomes the Node's hostname label.
_LONGEST_PREFIX = 57
_LOOK_AGAIN = 1.0


def class_stamp(node_class: SSHNodeClass) -> dict[str, str]:
    return {names.NODE_CLASS_HASH: node_class.hash, names.NODE_CLASS_HASH_VERSION: names.HASH_VERSION}


def pool_stamp(pool: NodePool) -> dict[str, str]:
    return {names.NODE_POOL_HASH: pool.hash, names.NODE_POOL_HASH_VERSION: names.HASH_VERSION}


def claim_manifest(made: Offer, requests: Amounts, annotations: dict[str, str] | None = None) -> Json:
    pool = made.pool
    assert pool
    template = pool.spec.template
    # Karpenter's schema refuses an empty taint value, so defaults are left out.
    own = template.spec.but(taints=made.taints)
    if made.host.adopted:
        # Its Node is what it is, whatever the pool says.
        own, requests = own.but(startup_taints=(), expire_after=NEVER), {}
    spec = own.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    adoption = made.host.spec.adoption
    return {
        "metadata": {
            "generateName": f"{pool.name[:_LONGEST_PREFIX].rstrip('.-')}-",
            "labels": _claim_labels(made),
            "annotations": {
                **template.metadata.annotations,
                **pool_stamp(pool),
                **class_stamp(made.node_class),
                names.HOST: made.host.name,
                names.POOL_NAMESPACE: made.host.namespace,
                **({names.ADOPTED: adoption} if adoption else {}),
                **(annotations or {}),
            },
            "finalizers": [names.TERMINATION],
            "ownerReferences": [pool.as_owner()],
        },
        "spec": {**spec, "resources": {"requests": quantities(requests)}},
    }


def _claim_labels(made: Offer) -> dict[str, str]:
    return {key: value for key, value in made.labels.items() if key != names.HOSTNAME}


async def create_claim(
    manager: Manager, made: Offer, requests: Amounts, reason: str, annotations: dict[str, str] | None = None
) -> NodeClaim:
    claim = await manager.kube.create(NodeClaim, claim_manifest(made, requests, annotations))
    CLAIMS_CREATED.labels(reason, claim.pool_name, "false").inc()
    return claim


async def launch(manager: Manager, claim: NodeClaim, host: SSHHost | None, chosen: set[str]) -> float | None:
    """`host` is the host that already serves the claim, if any. `chosen` are being taken by other claims."""
    if host is None and (former := _awaited_claim(manager, claim)):
        await _say_waiting(manager, claim, f"host {claim.host_name} joins once NodeClaim {former} has left")
        return None
    wanted = manager.caches.hosts.get(claim.host_name)
    if host is None and names.SUCCEEDS in claim.annotations and wanted and wanted.turn:
        await _say_waiting(manager, claim, f"host {wanted.name} joins once it has been maintained")
        return _LOOK_AGAIN
    planned = names.NODE_CLASS_HASH in claim.annotations
    choosing = host is None and not planned
    node_class = manager.caches.classes.get(claim.class_name)
    obstacle = class_obstacle(claim.class_name, node_class, utcnow())
    if obstacle and choosing and _is_young(manager, claim):
        await _say_waiting(manager, claim, obstacle)
        return _LOOK_AGAIN
    if node_class is None or (obstacle and host is None):
        manager.events.warning(claim, "CreateFailed", f"cannot launch: {obstacle}")
        await retire(manager, claim, "nodeclass_not_ready")
        return None
    if choosing and not (claim := await _choose_host(manager, claim, chosen)).host_name:
        if _is_young(manager, claim) and await _may_yet_be_served(manager, claim, node_class):
            waiting = "no host fits yet; one is still to be probed, or its segment has no provider"
            await _say_waiting(manager, claim, waiting)
            return _LOOK_AGAIN
        await _insufficient(manager, claim, "no Available host meets its requirements and requests")
    elif host := host or await _win(manager, claim):
        await _record(manager, claim, host, node_class)
    elif planned:
        await _insufficient(manager, claim, f"host {claim.host_name} was taken, or no longer suits it")
    else:
        return 0
    return None


async def _say_waiting(manager: Manager, claim: NodeClaim, why: str) -> None:
    await record_progress(manager.kube, claim, (karpenter.LAUNCHED, None, "AwaitingHost", why))


def _awaited_claim(manager: Manager, claim: NodeClaim) -> str | None:
    """The claim that this one succeeds, while that is on its way out and still has its host."""
    former = manager.caches.claims.get(claim.annotations.get(names.SUCCEEDS))
    going = former and (former.deleting or former.status.holds(karpenter.DISRUPTION_REASON))
    return former.name if former and going and manager.caches.hosts_by_claim_uid[former.uid] else None


async def _choose_host(manager: Manager, claim: NodeClaim, chosen: set[str]) -> NodeClaim:
    """Picks a host for a claim that a user created. It runs again if the claim loses that host."""
    # The claim may already have won a host, in a compare-and-swap whose reply was lost.
    if await serving_host(manager, claim):
        return claim
    hosts = [host for host in manager.caches.hosts if host.name not in chosen]
    made = offer_for_claim(claim, take_snapshot(manager, hosts=hosts))
    if made is None:
        return await manager.kube.patch(claim, {"metadata": {"annotations": {names.HOST: None}}})
    chosen.add(made.host.name)
    try:
        return await manager.kube.patch(claim, {"metadata": {"annotations": {names.HOST: made.host.name}}})
    finally:
        chosen.discard(made.host.name)


def _is_young(manager: Manager, claim: NodeClaim) -> bool:
    """Whether to keep waiting: a user's claim can arrive with its class and hosts, or as kpssh starts."""
    now, settings = utcnow(), manager.settings
    age = (now - (claim.metadata.creation_timestamp or now)).total_seconds()
    patience = 3 * max(settings.probe_timeout, settings.lease_duration)
    return min(age, monotonic() - manager.since) <= patience


async def _may_yet_be_served(manager: Manager, claim: NodeClaim, node_class: SSHNodeClass) -> bool:
    # A class that is not Ready yet may still be waiting for its hosts.
    if not node_class.status.holds(READY) or may_get_offer(claim, node_class, take_snapshot(manager)):
        return True
    # Returning False deletes the claim, so list the hosts uncached first.
    hosts = await manager.kube.list(SSHHost, manager.caches.namespace)
    return may_get_offer(claim, node_class, take_snapshot(manager, hosts=hosts))


async def serving_host(manager: Manager, claim: NodeClaim) -> SSHHost | None:
    """The host that serves the claim, read uncached. Call it before acting as if there were none."""
    prefix = f"{names.PROVIDER_SCHEME}{manager.caches.namespace}/"
    static_id = (claim.status.provider_id or "").removeprefix(prefix)
    name = claim.host_name or (static_id if "/" not in static_id else None)
    host = await manager.kube.get(SSHHost, name, manager.caches.namespace) if name else None
    return host if host and host.serves(claim) else None


async def _win(manager: Manager, claim: NodeClaim) -> SSHHost | None:
    caches = manager.caches
    if (host := caches.hosts.get(claim.host_name)) is None:
        return None

    def claimed(current: SSHHost) -> HostStatus | None:
        if current.serves(claim):
            return None
        # The host may have been relabelled or edited since it was chosen.
        alone = Snapshot(
            utcnow(),
            hosts=[current],
            classes=list(caches.classes),
            pools=list(caches.pools),
            overlays=list(caches.overlays),
        )
        if offer_for_claim(claim, alone) is None:
            raise transitions.Illegal(f"host {current.name} no longer suits NodeClaim {claim.name}")
        return transitions.claim(current, claim, utcnow())

    try:
        return await update_status(manager.kube, host, claimed)
    except (transitions.Illegal, NotFound):
        return None


async def _insufficient(manager: Manager, claim: NodeClaim, why: str) -> None:
    manager.events.warning(claim, "InsufficientCapacityError", f"{why}; deleting the NodeClaim")
    await retire(manager, claim, "insufficient_capacity")


async def _record(manager: Manager, claim: NodeClaim, host: SSHHost, node_class: SSHNodeClass) -> None:
    caches = manager.caches
    pool = caches.pools.get(claim.pool_name)
    pool = pool if pool and pool.ours else None
    made = offer(host, node_class, pool, list(caches.overlays), claim.labels)
    if names.NODE_CLASS_HASH not in claim.annotations:
        # Make the offer again, to get the labels that the claim's requirements chose.
        free = host.but(status=host.status.but(state=HostState.AVAILABLE, claim_ref=None))
        made = offer_for_claim(claim, take_snapshot(manager, hosts=[free])) or made
        stamps = {**class_stamp(node_class), names.HOST: host.name, names.POOL_NAMESPACE: host.namespace}
        patch = {"metadata": {"labels": _claim_labels(made), "annotations": stamps}}
        claim = await manager.kube.patch(claim, patch)
    profile = caches.profiles.get(node_class.spec.join_profile_ref.name)

    def launched(current: NodeClaim) -> karpenter.NodeClaimStatus:
        static = node_class.spec.provider_id_source == "Static" or host.adopted
        provider_id = host.static_provider_id if static else None
        status = _promising(current, made, profile).but(provider_id=provider_id)
        waiting = f"host {host.name} is joining"
        return with_progress(
            current.but(status=status),
            (karpenter.LAUNCHED, True, "", ""),
            (karpenter.REGISTERED, None, "NodeNotFound", waiting),
            (karpenter.INITIALIZED, None, "NodeNotFound", waiting),
        )

    await update_status(manager.kube, claim, launched)


def _promising(claim: NodeClaim, made: Offer, profile: SSHJoinProfile | None) -> karpenter.NodeClaimStatus:
    return claim.status.but(
        image_id=profile.release if profile else None,
        capacity=quantities(made.capacity),
        allocatable=quantities(made.allocatable),
    )


async def restamp(
    manager: Manager, claim: NodeClaim, host: SSHHost, node_class: SSHNodeClass, profile: SSHJoinProfile
) -> NodeClaim:
    """Records the class, CA and profile that the join really uses, since drift is judged against those."""
    stamp = class_stamp(node_class) | {
        names.PROFILE: profile.release,
        names.CA_DIGEST: node_class.status.ca_digest or "",
    }
    pool = manager.caches.pools.get(claim.pool_name)
    made = offer(
        host, node_class, pool if pool and pool.ours else None, list(manager.caches.overlays), claim.labels
    )
    if not stamp.items() <= claim.annotations.items():
        claim = await manager.kube.patch(claim, {"metadata": {"annotations": stamp}}, unchanged=False)
    return await update_status(manager.kube, claim, lambda current: _promising(current, made, profile))
