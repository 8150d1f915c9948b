"""What a host would be as a Node of a pool: its labels, its room and its price."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from kpssh.api import names
from kpssh.api.base import Taint
from kpssh.api.conditions import IN_PERSONAL_USE, READY
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim, NodeOverlay, NodePool
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.transitions import awaits_probe, is_claimable
from kpssh.api.values.quantity import Amounts, amount, amounts
from kpssh.planner.rules.requirements import canonical, satisfies
from kpssh.planner.state.pools import LabelWishes, class_obstacle, label_choices
from kpssh.planner.state.snapshot import Snapshot

DEFAULT_ZONE = "pool"
DEFAULT_ARCH = "amd64"
_NEVER_OVERLAID = ("cpu", "memory", "ephemeral-storage", "pods")


@dataclass(frozen=True, eq=False, slots=True)
class Offer:
    host: SSHHost
    pool: NodePool | None
    node_class: SSHNodeClass
    labels: dict[str, str]
    """Every label that the Node will have. The hostname is known only under `nodeNaming: Host`."""
    capacity: Amounts
    """What counts towards the pool's limits."""
    allocatable: Amounts
    price: float
    """Per hour."""

    @property
    def taints(self) -> tuple[Taint, ...]:
        """The pool's taints and the host's. The host's take precedence. An adopted worker gets no pool's."""
        own = self.host.spec.node_taints
        pooled = self.pool.spec.template.spec.taints if self.pool and not self.host.spec.adoption else ()
        return (*(taint for taint in pooled if not any(map(taint.same, own))), *own) if own else pooled


def offer(
    host: SSHHost,
    node_class: SSHNodeClass,
    pool: NodePool | None,
    overlays: Sequence[NodeOverlay] = (),
    chosen: Mapping[str, str] | None = None,
) -> Offer:
    """`chosen` are extra labels, such as a claim's. The host's own labels take precedence over them."""
    labels = {**(pool.spec.template.metadata.labels if pool else {}), **(chosen or {})}
    labels |= _host_labels(host, node_class)
    if pool:
        labels[names.NODE_POOL] = pool.name
    remembered = host.status.discovered.resources if host.status.discovered else {}
    capacity = amounts({**remembered, **(host.status.observed_capacity or {}), **(host.spec.capacity or {})})
    capacity["pods"] = min(capacity.get("pods", node_class.spec.max_pods), node_class.spec.max_pods)
    cpu = billed_cpu(host)
    price = cpu * float(node_class.spec.price_per_cpu_hour) / 1000
    if overlays:
        price = _overlay(overlays, labels, capacity, price)
    allocatable = _allocatable(host, node_class, capacity)
    return Offer(host, pool, node_class, labels, capacity | ({"cpu": cpu} if cpu else {}), allocatable, price)


def billed_cpu(host: SSHHost) -> int:
    """In millicores. A Node is billed for all of its machine's CPUs, however few it lends."""
    sizes = (host.spec.capacity or {}, host.status.observed_capacity or {})
    return max((amount("cpu", each["cpu"]) for each in sizes if "cpu" in each), default=0)


def _host_labels(host: SSHHost, node_class: SSHNodeClass) -> dict[str, str]:
    own = host.spec.node_labels
    labels = {
        names.ZONE: DEFAULT_ZONE,
        **own,
        names.ARCH: host.status.observed_arch or own.get(names.ARCH, DEFAULT_ARCH),
        names.OS: "linux",
        names.INSTANCE_TYPE: host.host_class,
        names.CAPACITY_TYPE: "on-demand",
        names.NODE_CLASS: node_class.name,
        names.MANAGED: "true",
    }
    labels.pop(names.HOSTNAME, None)
    if node_class.spec.join_profile_ref.name == names.NODEADM:
        labels[names.EKS_COMPUTE_TYPE] = "hybrid"
    if node_class.spec.node_naming == "Host":
        labels[names.HOSTNAME] = host.name
    return labels


def _allocatable(host: SSHHost, node_class: SSHNodeClass, capacity: Amounts) -> Amounts:
    reserved = {} if host.adopted else amounts(node_class.reserved)
    allocatable = {key: max(0, value - reserved.get(key, 0)) for key, value in capacity.items()}
    learned = host.status.learned
    if learned and learned.generation == host.metadata.generation:
        for key, value in amounts(learned.allocatable).items():
            if key in allocatable:
                allocatable[key] = min(allocatable[key], value)
    return allocatable


def _overlay(
    overlays: Iterable[NodeOverlay], labels: Mapping[str, str], capacity: Amounts, base: float
) -> float:
    """Adds to `capacity` and returns the price. For each value the heaviest overlay wins; none stack."""
    price = base
    for overlay in sorted(overlays, key=lambda each: (each.spec.weight, each.name)):
        if overlay.deleting or not satisfies(overlay.spec.requirements, labels):
            continue
        extra = amounts(overlay.spec.capacity)
        capacity.update({key: value for key, value in extra.items() if key not in _NEVER_OVERLAID})
        if (changed := _overlaid_price(overlay, base)) is not None:
            price = changed
    return price


def _overlaid_price(overlay: NodeOverlay, base: float) -> float | None:
    text = overlay.spec.price or overlay.spec.price_adjustment or ""
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        return None
    if not math.isfinite(number):
        return None
    if overlay.spec.price:
        return max(0.0, number)
    return max(0.0, base + (base * number / 100 if text.endswith("%") else number))


def agrees(made: Offer, labels: Mapping[str, str]) -> bool:
    """Whether the host contradicts none of a template's or a claim's labels."""
    return all(made.labels.get(canonical(key), value) == value for key, value in labels.items())


def host_label_keys(hosts: Iterable[SSHHost]) -> set[str]:
    """The keys that tell hosts apart. A requirement on one selects the hosts that have it."""
    return {key for host in hosts for key in host.spec.node_labels}


def personal_use(host: SSHHost) -> str | None:
    """What a person is doing on the host. The condition is out of date once the host stops answering."""
    found = host.status.condition(IN_PERSONAL_USE)
    if found and found.status == "True" and host.status.holds(READY):
        return found.message or "a person is using it"
    return None


def preference(made: Offer, snapshot: Snapshot) -> tuple[int, bool, float, int, float, str]:
    """Orders hosts of one price: no failures, warm, fewer watts, switched less, and longest unused."""
    host, node_class = made.host, made.node_class
    profile_name = node_class.spec.join_profile_ref.name
    warm = host.status.installed_profile is not None and any(
        profile.name == profile_name and profile.is_installed(host, node_class)
        for profile in snapshot.profiles
    )
    backoff, used = host.status.backoff, host.status.last_used_time
    draw, spec, power = host.status.draw, host.spec.power, host.status.power
    watts = (draw and draw.idle_watts) or (spec and spec.idle_watts)
    # A meter's noise would otherwise send all the work to one of several equal boards.
    frugality = round(watts) if watts else math.inf
    failures, boots = backoff.failures if backoff else 0, (power and power.boots) or 0
    return failures, not warm, frugality, boots, used.timestamp() if used else 0.0, host.name


def offer_for_claim(claim: NodeClaim, snapshot: Snapshot) -> Offer | None:
    """The cheapest claimable host that meets a claim's requirements and has room for its requests."""
    now = snapshot.now
    node_class = next((each for each in snapshot.classes if each.name == claim.class_name), None)
    if node_class is None or class_obstacle(claim.class_name, node_class, now):
        return None
    pool = next((each for each in snapshot.pools if each.ours and each.name == claim.pool_name), None)
    taken = {other.host_name for other in snapshot.claims if other.ours and other.name != claim.name}
    given = host_label_keys(snapshot.hosts) | claim.labels.keys()
    given |= pool.spec.template.metadata.labels.keys() if pool else set()
    choices = label_choices(claim.spec.requirements, given, LabelWishes())
    requests = amounts(claim.spec.resources.requests)
    offers = (
        offer(host, node_class, pool, snapshot.overlays, chosen | claim.labels)
        for host in snapshot.hosts
        if is_claimable(host, now)
        and node_class.selects(host)
        and host.name not in taken
        and host.spec.adoption == claim.annotations.get(names.ADOPTED)
        # A claim's spec is immutable, so it must already list the host's taints.
        and all(any(map(taint.same, claim.spec.taints)) for taint in host.spec.node_taints)
        and host.segment not in snapshot.dead_segments
        and not host.paused(now, node_class.name)
        for chosen in choices
    )
    fitting = (
        each
        for each in offers
        if agrees(each, claim.labels)
        and satisfies(claim.spec.requirements, each.labels)
        and all(each.allocatable.get(resource, 0) >= value for resource, value in requests.items())
    )
    return min(
        fitting,
        key=lambda each: (personal_use(each.host) is not None, each.price, preference(each, snapshot)),
        default=None,
    )


def may_get_offer(claim: NodeClaim, node_class: SSHNodeClass, snapshot: Snapshot) -> bool:
    """Whether a probe, or a segment's provider starting, could still bring the claim a host."""
    unknown = any(awaits_probe(host) and node_class.selects(host) for host in snapshot.hosts)
    return unknown or offer_for_claim(claim, replace(snapshot, dead_segments=frozenset())) is not None
