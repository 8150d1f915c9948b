"""Puts a NodeClaim around a Node that is already running. No script runs, and no pod restarts."""

from functools import partial

from kpssh.api import holds, names, transitions
from kpssh.api.adoption import why_not_a_worker
from kpssh.api.conditions import READY
from kpssh.api.host import ADOPTION_PENDING, HostState, HostStatus, Membership, SSHHost
from kpssh.api.karpenter import NodeClaim, NodePool
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.power import PowerStep
from kpssh.api.values.duration import utcnow
from kpssh.fleet.adopted_nodes import marking
from kpssh.fleet.runtime.caches import Caches
from kpssh.fleet.runtime.manager import Manager
from kpssh.kube.writes import add_finalizer, update, update_status
from kpssh.planner.state.adopted import has_workload, is_open
from kpssh.planner.state.own_pods import homeless_pod, no_home


def pool_of(caches: Caches, host: SSHHost) -> tuple[NodePool, SSHNodeClass] | None:
    """The heaviest pool whose class selects the host, with that class."""
    found = [
        (pool, node_class)
        for pool in caches.pools
        if pool.ours and not pool.deleting
        if (node_class := caches.classes.get(pool.class_name)) and not node_class.deleting
        if node_class.selects(host)
    ]
    return max(found, key=lambda each: (each[0].spec.weight or 0, each[0].name), default=None)


def is_proved(caches: Caches, host: SSHHost) -> bool:
    """Whether the probe has found the host to be the machine of a Node that may be adopted."""
    ready, node = host.status.condition(READY), caches.nodes.get(host.name)
    is_pending = ready and (ready.reason, ready.observed_generation) == (
        ADOPTION_PENDING,
        host.metadata.generation,
    )
    return bool(is_pending and node and node.boot_id == host.status.observed_boot_id)


def why_not_yet(caches: Caches, host: SSHHost) -> str | None:
    """Why the host cannot be adopted yet. It checks only what the probe cannot see."""
    node = caches.nodes.get(host.name)
    if why := node and why_not_a_worker(node, caches.pods_by_node[host.name]):
        return f"Node {host.name} is not adopted, because {why}"
    if (found := pool_of(caches, host)) is None:
        return f"no NodePool's class selects it; `kpssh host adopt {host.name}` makes them"
    if not caches.profiles.get(name := found[1].spec.join_profile_ref.name):
        return f"SSHJoinProfile {name} does not exist; `kpssh profile show {name}` prints it"
    declared = {each.name for each in caches.hosts if each.spec.adoption and not each.released}
    pod = homeless_pod(caches.pods, list(caches.nodes), declared)
    return no_home(pod) if pod else None


def awaits_halt(host: SSHHost) -> bool:
    power = host.status.power
    return bool(power and power.step is PowerStep.PARKING) or host.holds.of(holds.HOOK) is not None


def needs_claim(caches: Caches, host: SSHHost) -> bool:
    """Whether the host's Node is in service with no claim. Only a claim can drain it."""
    status = host.status
    if not host.spec.adoption or host.released or status.claim_ref or host.state == HostState.LEAVING:
        return False
    if host.parked and not awaits_halt(host):
        return False
    if not (host.adopted and (node := caches.adopted_node(host))):
        return not status.membership and is_proved(caches, host) and not why_not_yet(caches, host)
    if node.dormant:
        return False
    if status.membership and status.membership.leave_error:
        # The reaper is trying `leave` again. Another claim would only fail in the same way.
        return not node.spec.unschedulable
    node_class = caches.classes.get(node.labels.get(names.NODE_CLASS))
    return not node.kept or is_open(node) or has_workload(caches.pods_by_node[node.name], node_class)


async def take(manager: Manager, claim: NodeClaim) -> SSHHost | None:
    """Gives the claim the host that it names, if that needs one. The host is written last."""
    kube, caches = manager.kube, manager.caches
    host, node = caches.hosts.get(claim.host_name), caches.nodes.get(claim.host_name)
    node_class = caches.classes.get(claim.class_name)
    if not (host and node and node_class and node_class.selects(host) and needs_claim(caches, host)):
        return None
    is_new = not node.adopted_as
    host = await add_finalizer(kube, await add_finalizer(kube, host, names.RELEASE), names.FINALIZER)
    if host.released:
        return None
    node = await update(kube, node, partial(marking, host=host, class_name=claim.class_name))
    membership = Membership(
        profile=node_class.spec.join_profile_ref.name,
        node_name=node.name,
        node_uid=node.uid,
        node_pool=claim.pool_name,
        boot_id=node.boot_id,
        since=utcnow(),
        joined_at=utcnow(),
    )

    def taken(current: SSHHost) -> HostStatus:
        if not needs_claim(caches, current):
            raise transitions.Illegal(f"host {current.name} no longer needs a claim")
        return transitions.restore(current, claim).but(membership=membership, wanted=None)

    host = await update_status(kube, host, taken)
    if is_new:
        manager.events.normal(host, "Adopted", f"Node {node.name} is now under NodeClaim {claim.name}")
    return host
