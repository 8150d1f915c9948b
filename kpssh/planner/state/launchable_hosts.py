"""The hosts that could be launched, pool by pool, and why the others cannot."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from kpssh.api.core import Node
from kpssh.api.holds import FORCE_SLEEP, SLEEP
from kpssh.api.host import HostState, SSHHost
from kpssh.api.karpenter import NodePool
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Placeholder
from kpssh.api.power import PowerState
from kpssh.api.transitions import is_claimable
from kpssh.api.values.quantity import amounts
from kpssh.planner.rules.requirements import satisfies
from kpssh.planner.state.adopted import is_open, once_woken
from kpssh.planner.state.anchors import kept_nodes
from kpssh.planner.state.nodes import Account, PlannedNode, Stage, future_labels
from kpssh.planner.state.offers import Offer, agrees, host_label_keys, offer, personal_use, preference
from kpssh.planner.state.pools import MOST_LABEL_CHOICES, LabelWishes, label_choices, pool_obstacle
from kpssh.planner.state.remembered import node_names, remembered_labels
from kpssh.planner.state.snapshot import Snapshot
from kpssh.planner.state.taints import taints_once_woken

IN_USE = "in use"
LAUNCHES: Account = ("this plan", "launch")
# Each choice of labels makes a node of every host, so a small fleet can afford more of them.
_MOST_LABELLED_HOSTS = 8192
_STATES = {
    HostState.CLAIMED: IN_USE,
    HostState.IN_USE: IN_USE,
    HostState.LEAVING: "leaving",
    HostState.UNHEALTHY: "unhealthy",
}


def _power_state(host: SSHHost) -> PowerState:
    return host.status.power.state if host.status.power else PowerState.UNKNOWN


def _wanted_by(host: SSHHost, now: datetime) -> str | None:
    wanted = host.status.wanted
    return wanted.node_pool if wanted and not wanted.is_overdue(now) else None


def _is_asleep(host: SSHHost) -> bool:
    return host.parked and _power_state(host) != PowerState.BOOTING


def _draws_power(host: SSHHost, now: datetime) -> bool:
    wanted = host.status.wanted
    return _power_state(host) != PowerState.OFF or (wanted is not None and not wanted.is_overdue(now))


def can_wake(host: SSHHost, now: datetime) -> bool:
    """Whether the host sleeps on demand and can be woken, or is already booting."""
    if host.spec.power is None or host.spec.power.policy != "OnDemand" or host.status.membership:
        return False
    holds = host.holds
    if holds.blocker or (holds.request and holds.request.request in (SLEEP, FORCE_SLEEP)):
        return False
    if _power_state(host) == PowerState.FAILED or host.status.claim_ref:
        return False
    if host.parked:
        return True
    rising = _power_state(host) == PowerState.BOOTING or _wanted_by(host, now) is not None
    return rising or host.state in (HostState.PENDING, HostState.MAINTENANCE)


def _obstacle(host: SSHHost, claimable: bool, snapshot: Snapshot) -> str | None:
    """Why no pool can launch a host, worded to follow a count of hosts."""
    if host.status.claim_ref:
        return _STATES.get(host.state, IN_USE)
    if host.deleting:
        return "being deleted"
    if host.segment in snapshot.dead_segments:
        return "in a segment that no process serves"
    if host.paused(snapshot.now):
        return "backed off"
    if claimable or can_wake(host, snapshot.now):
        if snapshot.pause and snapshot.pause.all:
            return "kept out by `kpssh pause --all`"
        return None if host.has_known_size else "of unknown capacity"
    if _power_state(host) == PowerState.FAILED:
        return "with a power fault"
    return "parked" if host.parked else _STATES.get(host.state, "awaiting a probe")


def obstacle_of_node(host: SSHHost, kept: Node | None) -> str | None:
    if kept is None:
        return "without its Node" if host.adopted else None
    if kept.cordoned_by_others:
        return "cordoned"
    return IN_USE if kept.adopted and is_open(kept) else None


def affordable(charges: Mapping[Account, int], balances: Mapping[Account, int]) -> bool:
    return all(balances[account] >= charge for account, charge in charges.items())


class LaunchableHosts:
    """The launchable hosts as `nodes`, best first. `balances` holds what remains of each limit."""

    def __init__(self, snapshot: Snapshot, nodes: Sequence[PlannedNode], wishes: LabelWishes) -> None:
        self._snapshot = snapshot
        self.balances: dict[Account, int] = {LAUNCHES: len(snapshot.hosts)}
        self.obstacles: dict[str, str] = {}
        """Why each host that is not in `nodes` cannot be launched."""
        self.idle_pools: dict[str, str] = {}
        """Why each of these pools launches nothing."""
        self.pools: list[NodePool] = []
        self._sources: list[tuple[NodePool, SSHNodeClass, list[dict[str, str]]]] = []
        self._devices = {each.name: each.spec.max_powered for each in snapshot.power_devices}
        self._kept = kept_nodes(snapshot.nodes)
        self._read_pools(wishes)
        self._charge_what_runs(nodes)

        named = {claim.host_name for claim in snapshot.claims if claim.ours}
        self.nodes: list[PlannedNode] = []
        for host in sorted(snapshot.hosts, key=lambda each: each.name):
            claimable = host.status.claim_ref is None and is_claimable(host, snapshot.now)
            obstacle = _obstacle(host, claimable, snapshot) or (IN_USE if host.name in named else None)
            obstacle = obstacle or obstacle_of_node(host, self._kept.get(host.key))
            found = [] if obstacle else self._nodes_of_host(host, wake=not claimable)
            self.nodes += found
            if not found:
                self.obstacles[host.name] = obstacle or self._why_no_pool(host)
        self._rank()

    def _read_pools(self, wishes: LabelWishes) -> None:
        snapshot = self._snapshot
        classes = {each.name: each for each in snapshot.classes}
        host_keys = host_label_keys(snapshot.hosts)
        most_choices = max(MOST_LABEL_CHOICES, _MOST_LABELLED_HOSTS // max(1, len(snapshot.hosts)))
        # Karpenter breaks a tie of weights by name, descending.
        for pool in sorted((each for each in snapshot.pools if each.ours), key=lambda each: each.name)[::-1]:
            if obstacle := pool_obstacle(pool, classes.get(pool.class_name), snapshot.now):
                self.idle_pools[pool.name] = obstacle
                continue
            template = pool.spec.template
            given = host_keys | set(template.metadata.labels)
            choices = label_choices(template.spec.requirements, given, wishes, most_choices)
            self.pools.append(pool)
            self._sources.append((pool, classes[pool.class_name], choices))
            for resource, limit in amounts(pool.spec.limits).items():
                self.balances[f"NodePool {pool.name}", resource] = limit

    def _charges(self, pool: str, capacity: Mapping[str, int]) -> dict[Account, int]:
        return {
            (owner, resource): charge
            for owner, resource in self.balances
            if owner == f"NodePool {pool}"
            and (charge := 1 if resource == "nodes" else capacity.get(resource))
        }

    def _pay(self, charges: Mapping[Account, int]) -> None:
        for account, charge in charges.items():
            self.balances[account] -= charge

    def _charge_what_runs(self, nodes: Sequence[PlannedNode]) -> None:
        for node in nodes:
            if node.claim and not node.claim.deleting:
                node.charges = self._charges(node.claim.pool_name, node.capacity)
                self._pay(node.charges)
        powered = Counter(
            host.spec.power.device_ref.name
            for host in self._snapshot.hosts
            if host.spec.power and _draws_power(host, self._snapshot.now)
        )
        for device, most in self._devices.items():
            if most is not None:
                self.balances[f"PowerDevice {device}", "maxPowered"] = most - powered[device]

    def _offers(self, host: SSHHost) -> Iterator[tuple[NodePool, Offer]]:
        for pool, node_class, choices in self._sources:
            if not node_class.selects(host) or host.paused(self._snapshot.now, node_class.name):
                continue
            template = pool.spec.template
            for chosen in choices:
                made = offer(host, node_class, pool, self._snapshot.overlays, chosen)
                if agrees(made, template.metadata.labels) and satisfies(
                    template.spec.requirements, made.labels
                ):
                    yield pool, made

    def _nodes_of_host(self, host: SSHHost, wake: bool) -> list[PlannedNode]:
        now, power = self._snapshot.now, host.spec.power
        kept = self._kept.get(host.key)
        remembered, nodes = remembered_labels(host, kept), []
        for pool, made in self._offers(host):
            charges = self._charges(pool.name, made.capacity) | {LAUNCHES: 1}
            if wake and power and self._devices.get(power.device_ref.name) and not _draws_power(host, now):
                charges[f"PowerDevice {power.device_ref.name}", "maxPowered"] = 1
            if kept and kept.adopted:
                labels, taints, allocatable = once_woken(kept, host)
            else:
                labels = future_labels(remembered | made.labels, host.name) | node_names(kept)
                taints, allocatable = made.taints + taints_once_woken(kept), made.allocatable
            node = PlannedNode(
                host.name,
                Stage.SPARE,
                labels,
                taints,
                allocatable,
                made.capacity,
                offer=made,
                wake=wake,
                kept=kept,
                charges=charges,
            )
            nodes.append(node)
        wanted = [node for node in nodes if node.pool == _wanted_by(host, now)]
        # A limit that was lowered after the host was asked for still holds.
        if wanted and affordable(wanted[0].charges, self.balances):
            self._pay(wanted[0].charges)
            for node in wanted:
                node.stage, node.charges = Stage.WANTED, {}
        return nodes

    def _why_no_pool(self, host: SSHHost) -> str:
        classes = [node_class for _, node_class, _ in self._sources if node_class.selects(host)]
        if not classes:
            return "in no usable NodePool"
        if any(host.paused(self._snapshot.now, each.name) for each in classes):
            return "backed off"
        return "outside the NodePool's requirements"

    def _wanted_images(self) -> set[str]:
        """The images of the pods that have no node, if any host could have them."""
        if not (self._kept or any(host.status.images for host in self._snapshot.hosts)):
            return set()
        waiting = {id(pod.spec.containers): pod for pod in self._snapshot.pods if not pod.spec.node_name}
        pods = [pod for pod in waiting.values() if not pod.stays_with_node]
        real = [pod for pod in pods if pod.provisionable and not isinstance(pod, Placeholder)]
        return {image for pod in real or pods for image in pod.images}

    def _rank(self) -> None:
        # A host with a device that others lack is kept for the pods that need one.
        devices = [
            {key for key, value in node.capacity.items() if value and "/" in key} for node in self.nodes
        ]
        common = set.intersection(*devices) if devices else set()
        order, wanted_images = {}, self._wanted_images()
        for node, own in zip(self.nodes, devices, strict=True):
            made = node.offer
            assert made and made.pool
            failures, cold, *rest = preference(made, self._snapshot)
            cached = (
                *(made.host.status.images or ()),
                *(node.kept.status.image_digests if node.kept else ()),
            )
            hits = len(wanted_images.intersection(cached))
            personal = personal_use(made.host) is not None
            node.tier = (personal, -(made.pool.spec.weight or 0), own != common, _is_asleep(made.host))
            node.drawbacks = 8 * node.wake + 4 * bool(failures) + 2 * cold + bool(wanted_images and not hits)
            order[node] = (node.stage, node.tier, made.price, node.drawbacks, failures, -hits, rest)
        self.nodes.sort(key=order.__getitem__)
