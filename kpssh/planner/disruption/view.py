"""A snapshot prepared for disruption: the candidates, what blocks each, and the budgets that remain."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from kpssh.api import karpenter, names
from kpssh.api.attribution import nodes_by_claim
from kpssh.api.conditions import READY
from kpssh.api.karpenter import NodePool, Reason
from kpssh.api.pod import Placeholder, Pod
from kpssh.api.values.quantity import amounts
from kpssh.planner.disruption.budgets import budget_changes, budget_fault, ceiling
from kpssh.planner.disruption.candidates import Candidate, consolidatable_at, predecessors
from kpssh.planner.disruption.flapping import FlapBackoff, workload_sizes
from kpssh.planner.disruption.future import draining, stranded
from kpssh.planner.disruption.load import PRESSURE_LASTS, Landings, pressure_times, weighed
from kpssh.planner.disruption.moving import Moving
from kpssh.planner.disruption.relocate import relocate
from kpssh.planner.plan import Launch
from kpssh.planner.state.cluster import Cluster
from kpssh.planner.state.offers import Offer, offer
from kpssh.planner.state.remembered import without_remembered_labels
from kpssh.planner.state.snapshot import Snapshot

# The longest that one drain holds up the next consolidation. Most end in seconds.
SETTLING = timedelta(minutes=1)


@dataclass(frozen=True)
class LeaderMemory:
    """What the leader knows that the API does not hold. A new leader lacks it, and only loses time."""

    pod_events: Mapping[str, datetime] = field(default_factory=dict)
    """When a pod last came to or left each claim's node."""
    awaited: Set[str] = frozenset()
    """The hosts that pending pods wait for."""
    underway: Set[str] = frozenset()
    """The claims of running commands, which may not be marked yet."""
    silent: Mapping[str, datetime] = field(default_factory=dict)
    """Hosts that did not answer, and when to ask again."""
    flap_backoffs: Mapping[str, FlapBackoff] = field(default_factory=dict)
    """By workload name."""
    placeholders: Mapping[str, Sequence[Placeholder]] = field(default_factory=dict)
    """Those that the last plan seated, by host or Node."""


@dataclass(frozen=True)
class Command:
    reason: Reason
    candidates: Sequence[Candidate]
    launches: Sequence[Launch] = ()
    in_place: bool = False
    """The node drains first, and the launches follow. Otherwise they are Ready before it drains."""
    needed: bool = False
    """A pending pod needs the empty node's host, so `consolidateAfter` is not waited out."""

    def __str__(self) -> str:
        hosts = ", ".join(launch.offer.host.name for launch in self.launches)
        others = f" with {len(self.candidates) - 1} more" if len(self.candidates) > 1 else ""
        if self.in_place:
            return f"it is drained, and then {hosts} joins"
        return f"it is replaced{others} by {hosts}" if hosts else f"it is removed{others}"


@dataclass(frozen=True)
class Note:
    """Why a node stays. `event` is the reason of the Event to emit, or empty for no Event."""

    candidate: Candidate
    message: str
    event: str = "DisruptionBlocked"
    about_pool: bool = False
    remembered: bool = False
    """Only the leader knows of it, so `why` cannot work it out."""
    wakes: Sequence[Launch] = ()
    """The hosts that must be up before they can replace it."""


# A long search yields None between steps, so that the caller can pause or stop it.
Finding = Command | Note | None


def _by_node(pods: Iterable[Pod]) -> dict[str, list[Pod]]:
    found: dict[str, list[Pod]] = {}
    for pod in pods:
        found.setdefault(pod.spec.node_name, []).append(pod)
    return found


def candidates_of(snapshot: Snapshot, pods: Mapping[str, list[Pod]]) -> list[Candidate]:
    pools = {each.name: each for each in snapshot.pools if each.ours}
    classes = {each.name: each for each in snapshot.classes}
    nodes = nodes_by_claim(snapshot.claims, snapshot.nodes)
    hosts = {ref.uid: host for host in snapshot.hosts if (ref := host.status.claim_ref)}
    candidates = []
    for claim in sorted(snapshot.claims, key=lambda each: each.name):
        if claim.ours and (pool := pools.get(claim.pool_name)):
            node = nodes.get(claim.name) if claim.status.node_name else None
            own = pods.get(node.name, []) if node else []
            candidates.append(
                Candidate(claim, node, hosts.get(claim.uid), pool, classes.get(claim.class_name), own)
            )
    return candidates


class DisruptionView:
    def __init__(
        self,
        snapshot: Snapshot,
        memory: LeaderMemory | None = None,
        pods: Mapping[str, list[Pod]] | None = None,
        margin: bool = True,
    ) -> None:
        """`pods` are the snapshot's pods by node name, if the caller already has that index."""
        self.snapshot = snapshot
        self.now = snapshot.now
        self.memory = memory or LeaderMemory()
        self.moving = Moving(snapshot)
        self._margin = margin
        self.candidates = {
            each.name: each
            for each in candidates_of(snapshot, _by_node(snapshot.pods) if pods is None else pods)
        }
        self.pools: dict[str, list[Candidate]] = {}
        for candidate in self.candidates.values():
            self.pools.setdefault(candidate.pool.name, []).append(candidate)
        self._allowed: dict[tuple[str, Reason], int] = {}
        self._prices: dict[str, float] = {}
        self._stranded: dict[frozenset[str], set[str]] = {}

    def is_going(self, candidate: Candidate) -> bool:
        busy = candidate.name in self.memory.underway or candidate.claim.status.holds(karpenter.REBOOTING)
        return candidate.leaving or candidate.marked or busy

    def is_reserved(self, candidate: Candidate) -> bool:
        """Whether the candidate's room is reserved for the pods of a node that it is replacing."""
        return any(
            name in self.candidates and self.is_going(self.candidates[name])
            for name in predecessors(candidate.claim)
        )

    def consolidatable_at(self, candidate: Candidate) -> datetime | None:
        return consolidatable_at(candidate.claim, candidate.pool, self.memory.pod_events.get(candidate.name))

    def is_consolidatable(self, candidate: Candidate) -> bool:
        return (moment := self.consolidatable_at(candidate)) is not None and moment <= self.now

    def price(self, candidate: Candidate) -> float:
        if candidate.name not in self._prices and candidate.host and candidate.node_class:
            overlays, labels = self.snapshot.overlays, candidate.claim.labels
            made = offer(candidate.host, candidate.node_class, candidate.pool, overlays, labels)
            self._prices[candidate.name] = made.price
        return self._prices.get(candidate.name, 0.0)

    def allowed(self, pool: NodePool, reason: Reason) -> int:
        """How many more of the pool's nodes may be disrupted now."""
        if self.snapshot.pause:
            return 0
        if (pool.name, reason) not in self._allowed:
            total = down = 0
            for candidate in self.pools.get(pool.name, ()):
                if candidate.initialized:
                    total += not candidate.claim.status.holds(karpenter.INSTANCE_TERMINATING)
                    down += self.is_going(candidate) or not (candidate.node and candidate.node.ready)
                elif former := candidate.claim.annotations.get(names.SUCCEEDS):
                    # A node that rejoins in place counts as down until its successor is initialized.
                    total += former not in self.candidates
                    down += former not in self.candidates
            self._allowed[pool.name, reason] = max(0, ceiling(pool, reason, total, self.now) - down)
        return self._allowed[pool.name, reason]

    def over_budget(self, candidate: Candidate, reason: Reason) -> Note:
        message = f"the budgets of NodePool {candidate.pool.name} allow no further {reason} disruption now"
        if fault := budget_fault(candidate.pool, self.now):
            message = f"NodePool {candidate.pool.name} has a budget whose schedule cannot be read: {fault}"
        return Note(candidate, str(self.snapshot.pause or message), about_pool=True)

    def obstacle(self, candidate: Candidate, reason: Reason) -> Note | None:
        """What blocks the node's disruption, apart from the pool's budgets and room for its pods."""
        node, host = candidate.node, candidate.host
        if self.is_going(candidate):
            return Note(candidate, "it is being removed", "")
        if not (candidate.initialized and node and host):
            return Note(candidate, "it has not finished joining", "")
        if self.snapshot.pause:
            return Note(candidate, str(self.snapshot.pause), "")
        if blocked := candidate.why_it_stays(self.moving, self.now, reason):
            return Note(candidate, blocked)
        if host.name in self.memory.awaited or self.is_reserved(candidate) or node.name in self._nominated:
            return Note(candidate, "pods are on their way to it", "")
        if host.segment in self.snapshot.dead_segments:
            message = f"no provider is running for segment {host.segment!r}, so `leave` could not run"
            return Note(candidate, message)
        if not host.status.holds(READY) or self.memory.silent.get(host.name, self.now) > self.now:
            return Note(candidate, f"host {host.name} does not answer SSH, so `leave` could not run")
        return None

    def held_ahead(self, candidate: Candidate) -> Note | None:
        """An empty node stays while it is the room of pods that are yet to come."""
        if seated := self.memory.placeholders.get(candidate.host_name):
            return Note(candidate, f"it keeps room for {seated[0]}", "Unconsolidatable")
        # The planner counts a pod's room as taken until the pod has ended.
        looks_ahead = self.snapshot.buffers or (candidate.node_class and candidate.node_class.spec.wake_ahead)
        if looks_ahead and any(
            pod.deleting and not (pod.terminal or pod.stays_with_node) for pod in candidate.pods
        ):
            return Note(candidate, "a pod is ending, and a buffer or a job may need its room", "")
        return None

    @cached_property
    def _nominated(self) -> set[str]:
        """The Nodes that the scheduler is emptying by preemption, for a pod that is not bound yet."""
        return {
            pod.status.nominated_node_name
            for pod in self.snapshot.pods
            if not pod.spec.node_name and pod.active
        }

    def permits(self, command: Command) -> bool:
        """Whether a command that was found in an older view may still start."""
        candidates = [self.candidates.get(each.name) for each in command.candidates]
        if not all(each and not self.obstacle(each, command.reason) for each in candidates):
            return False
        present = [each for each in candidates if each]
        counts = Counter(each.pool.name for each in present)
        return all(
            counts[each.pool.name] <= self.allowed(each.pool, command.reason)
            and (
                each.claim.status.holds(karpenter.DRIFTED)
                if command.reason == "Drifted"
                else command.needed or self.is_consolidatable(each)
            )
            for each in present
        )

    def within_limits(self, offers: Iterable[Offer], without: Collection[str] = ()) -> bool:
        """Whether the pools' limits allow these hosts as well, not counting the claims in `without`."""
        added: dict[str, tuple[NodePool, Counter[str]]] = {}
        for made in offers:
            if made.pool and made.pool.spec.limits:
                added.setdefault(made.pool.name, (made.pool, Counter()))[1].update(
                    {**made.capacity, "nodes": 1}
                )
        for pool, used in added.values():
            for candidate in self.pools.get(pool.name, ()):
                if not candidate.claim.deleting and candidate.name not in without:
                    used.update({**self._capacity(candidate), "nodes": 1})
            if any(used[resource] > most for resource, most in amounts(pool.spec.limits).items()):
                return False
        return True

    def _capacity(self, candidate: Candidate) -> Mapping[str, int]:
        if candidate.claim.status.capacity or not candidate.node_class:
            return amounts(candidate.claim.status.capacity)
        host = next((each for each in self.snapshot.hosts if each.name == candidate.host_name), None)
        return (
            offer(host, candidate.node_class, candidate.pool, self.snapshot.overlays).capacity if host else {}
        )

    @cached_property
    def for_drift(self) -> "DisruptionView":
        """The view for drift, which counts real usage but leaves no margin: a busy node must roll too."""
        return DisruptionView(self.snapshot, self.memory, margin=False) if self.snapshot.usage.pods else self

    @cached_property
    def future(self) -> Snapshot:
        """The snapshot with real usage and every running command draining, so no room is promised twice."""
        return weighed(without_remembered_labels(draining(self.snapshot, self._going)), self._margin)

    @cached_property
    def _going(self) -> frozenset[str]:
        return frozenset(name for name, candidate in self.candidates.items() if self.is_going(candidate))

    @cached_property
    def cluster(self) -> Cluster:
        return Cluster(self.future)

    @cached_property
    def landings(self) -> Landings:
        by_requests = self.future.pods is self.snapshot.pods
        return Landings(
            self.cluster if by_requests else Cluster(draining(self.snapshot, self._going)), self._margin
        )

    @cached_property
    def spoken_for(self) -> set[str]:
        """The hosts whose room other pods are counting on."""
        reserved = {each.host_name for each in self.candidates.values() if self.is_reserved(each)}
        return reserved | set(self.memory.awaited)

    @cached_property
    def sizes(self) -> Counter[str]:
        return workload_sizes(self.snapshot.pods)

    def launches_for(
        self,
        candidates: Sequence[Candidate],
        *,
        avoid: Collection[str] = (),
        most: int = 0,
        below_price: float = float("inf"),
        keep_spreads: bool = False,
        wake: bool = False,
        keep_placeholders: bool = False,
    ) -> list[Launch] | None:
        """The hosts that must join for the candidates' pods to have a place. None if no launch would do."""
        hosts = [candidate.host_name for candidate in candidates]
        seated = self.memory.placeholders.items() if keep_placeholders else ()
        running = self.cluster.everything & ~self.cluster.launchable
        placeholders = [
            pod for name, pods in seated if self.cluster.by_name.get(name, 0) & running for pod in pods
        ]
        plan = relocate(
            self.cluster,
            hosts,
            avoid=avoid,
            launches=most,
            below_price=below_price,
            keep_spreads=keep_spreads,
            wake=wake,
            placeholders=placeholders,
        )
        if plan is None:
            return None
        lost = self._promised & {each.pod.key for each in plan.unschedulable}
        if lost and lost - self._stranded_by(self._going - {candidate.name for candidate in candidates}):
            return None
        # Any other launch in the plan is of a sleeping host that pending pods have already asked for.
        keys = {pod.key for candidate in candidates for pod in candidate.movable}
        keys |= {each.key for each in placeholders}
        return [launch for launch in plan.launches if any(pod.key in keys for pod in launch.pods)]

    @cached_property
    def _promised(self) -> set[str]:
        """The pods of commands that have not begun to drain. Taking their room would cancel the commands."""
        waiting = (each for each in self.candidates.values() if self.is_going(each) and not each.leaving)
        return {pod.key for candidate in waiting if not candidate.static for pod in candidate.movable}

    def _stranded_by(self, going: frozenset[str]) -> set[str]:
        """The pods that have no room even if only `going` leave. Their command will be cancelled anyway."""
        if going not in self._stranded:
            self._stranded[going] = stranded(draining(self.snapshot, going))
        return self._stranded[going]

    @cached_property
    def settled_at(self) -> datetime:
        """When consolidation may resume. Until an evicted pod is recreated, the room it needs looks free."""
        began = (
            each.claim.metadata.deletion_timestamp
            for each in self.candidates.values()
            if (why := each.claim.status.condition(karpenter.DISRUPTION_REASON)) is None
            or why.reason != "Empty"
        )
        return max([self.now, *(moment + SETTLING for moment in began if moment)])

    def next_change(self) -> datetime | None:
        """The next moment at which the passing of time alone may change a decision."""
        snapshot, memory = self.snapshot, self.memory
        backoffs = [each.status.backoff for each in snapshot.hosts] + [
            each.status.backoff for each in snapshot.classes
        ]
        moments = [
            self.settled_at,
            *map(self.consolidatable_at, self.candidates.values()),
            *(
                moment
                for candidates in self.pools.values()
                for moment in budget_changes(candidates[0].pool, self.now)
            ),
            *(backoff.until for backoff in backoffs if backoff),
            *(each.until for each in memory.flap_backoffs.values()),
            *memory.silent.values(),
            *(moment + PRESSURE_LASTS for _, moment in pressure_times(snapshot)),
        ]
        return min((moment for moment in moments if moment and moment > self.now), default=None)
