"""Finds nodes whose pods fit on the other nodes, plus at most one cheaper host. It never wakes a host."""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from functools import cached_property
from itertools import islice

from kpssh.api.values.quantity import amounts
from kpssh.planner.disruption.candidates import Candidate
from kpssh.planner.disruption.flapping import workload
from kpssh.planner.disruption.view import Command, DisruptionView, Finding, Note

MOST_AT_ONCE = 100
# Under `Balanced`, the share of the price saved must be at least this times the share of pods disturbed.
BALANCE = 0.5
_ROUNDING = 1e-9
_MOST_TRIED = 3
_NO_ROOM = "its pods do not all fit on the other nodes, or on those and one cheaper host that is awake"


def is_consolidated(candidate: Candidate) -> bool:
    return candidate.pool.spec.disruption.consolidation_policy != "WhenEmpty"


class Consolidation:
    def __init__(self, view: DisruptionView) -> None:
        self._view = view
        self._totals: dict[str, tuple[float, float]] = {}

    def search(self) -> Iterator[Finding]:
        """Yields a command last, if it finds one. It tries many nodes at once, then single nodes."""
        view = self._view
        if view.settled_at > view.now:
            return
        candidates = []
        for candidate in view.candidates.values():
            if is_consolidated(candidate) and view.is_consolidatable(candidate) and not candidate.empty:
                if note := self.obstacle(candidate):
                    yield note
                else:
                    candidates.append(candidate)
        candidates.sort(key=lambda candidate: view.price(candidate) / candidate.cost, reverse=True)
        if command := (yield from self._longest_prefix(self._affordable(candidates))):
            yield command
            return
        for at, candidate in enumerate(candidates):
            found = self.attempt([candidate])
            if isinstance(found, Command):
                yield (yield from self._extended(found, candidates[at + 1 :]))
                return
            yield found

    def obstacle(self, candidate: Candidate) -> Note | None:
        view = self._view
        if note := view.obstacle(candidate, "Underutilized"):
            return note
        if not view.allowed(candidate.pool, "Underutilized"):
            return view.over_budget(candidate, "Underutilized")
        return self._backing_off([candidate])

    def _backing_off(self, candidates: Sequence[Candidate]) -> Note | None:
        view, backoffs = self._view, self._view.memory.flap_backoffs
        moved = {workload(pod) for each in candidates for pod in each.movable} if backoffs else set()
        held = [name for name in moved & backoffs.keys() if backoffs[name].holds(view.sizes, view.now)]
        if not held:
            return None
        # One flap is blamed on the scheduler's packing, so a move that needs no packing may still be tried.
        if not any(backoffs[name].strikes for name in held) and self._one_node_takes_all(candidates):
            return None
        message = f"moving the pods of {min(held)} saved no host last time, and the workload has not changed"
        return Note(candidates[0], message, "Unconsolidatable", remembered=True)

    def _one_node_takes_all(self, candidates: Sequence[Candidate]) -> bool:
        view, pods = self._view, (pod for candidate in candidates for pod in candidate.movable)
        closed = self._avoided | {candidate.host_name for candidate in candidates}
        return any(
            view.launches_for(candidates, avoid=view.cluster.by_name.keys() - {name}) is not None
            for name in islice(view.landings.with_room_for_all(pods, closed), _MOST_TRIED)
        )

    def attempt(self, candidates: Sequence[Candidate]) -> Command | Note:
        view = self._view
        if note := self._backing_off(candidates):
            return note
        price = sum(map(view.price, candidates))
        launches = view.launches_for(
            candidates,
            avoid=self._avoided,
            most=1,
            below_price=price - _ROUNDING,
            keep_spreads=True,
            keep_placeholders=True,
        )
        if launches is None:
            return Note(candidates[0], self._why_no_room(candidates), "Unconsolidatable")
        if risk := self.risk(candidates):
            return Note(candidates[0], risk, "Unconsolidatable")
        for made in (launch.offer for launch in launches):
            if fewer := self._keeping_one(candidates, made.price):
                return self._balanced(Command("Underutilized", fewer))
            assert made.pool
            if (made.pool.spec.weight or 0) < max(each.pool.spec.weight or 0 for each in candidates):
                message = f"the cheaper host {made.host.name} is in a NodePool of lower weight"
                return Note(candidates[0], message, "Unconsolidatable")
            if not view.within_limits([made]):
                message = (
                    f"the limits of NodePool {made.pool.name} leave no room for a cheaper host to join first"
                )
                return Note(candidates[0], message, "Unconsolidatable")
        return self._balanced(Command("Underutilized", candidates, launches))

    def risk(self, candidates: Sequence[Candidate]) -> str | None:
        moved = (pod for candidate in candidates for pod in candidate.movable)
        return self._view.landings.risk(moved, [candidate.host_name for candidate in candidates])

    def _why_no_room(self, candidates: Sequence[Candidate]) -> str:
        view, candidate = self._view, candidates[0]
        volumes = view.moving.anchors.volumes_on(candidate.node) if candidate.node else ()
        pinned = {
            f"{ref.namespace}/{ref.name}": each.name for each in volumes if (ref := each.spec.claim_ref)
        }
        for pod in sorted(candidate.movable, key=lambda each: each.key) if pinned else ():
            for key in pinned.keys() & pod.claim_keys:
                return f"pod {pod.key} uses PersistentVolume {pinned[key]}, which is pinned to it"
        if (seated := view.memory.placeholders) and view.launches_for(
            candidates, avoid=self._avoided
        ) is not None:
            return f"without it there would be no room for {next(iter(seated.values()))[0]}"
        return self.risk(candidates) or _NO_ROOM + (", by what they use" if view.snapshot.usage.pods else "")

    def _keeping_one(self, candidates: Sequence[Candidate], price: float) -> list[Candidate] | None:
        """The candidates to remove if one of them, at no more than `price`, can take the others' pods."""
        view = self._view
        cheap = [candidate for candidate in candidates if view.price(candidate) <= price + _ROUNDING]
        if not cheap:
            return None
        kept = max(cheap, key=lambda candidate: amounts(candidate.claim.status.allocatable).get("cpu", 0))
        others = [candidate for candidate in candidates if candidate is not kept]
        if view.launches_for(others, avoid=self._avoided, keep_spreads=True, keep_placeholders=True) is None:
            return None
        return None if self.risk(others) else others

    def _balanced(self, command: Command) -> Command | Note:
        """Applies the `Balanced` policy pool by pool. Each bears its share of the replacement's price."""
        view = self._view
        price = sum(map(view.price, command.candidates))
        saved = 1 - sum(launch.offer.price for launch in command.launches) / price if price else 0
        for name in sorted({each.pool.name for each in command.candidates}):
            own = [each for each in command.candidates if each.pool.name == name]
            if own[0].pool.spec.disruption.consolidation_policy != "Balanced":
                continue
            pool_price, pool_cost = self._pool_totals(name)
            savings = saved * sum(map(view.price, own)) / pool_price if pool_price else 0
            if savings + _ROUNDING < BALANCE * sum(each.cost for each in own) / pool_cost:
                message = "the policy Balanced finds the saving too small for the pods that it would disturb"
                return Note(own[0], message, "ConsolidationRejected")
        return command

    def _pool_totals(self, name: str) -> tuple[float, float]:
        if name not in self._totals:
            candidates = [each for each in self._view.pools[name] if not each.leaving]
            self._totals[name] = sum(map(self._view.price, candidates)), sum(each.cost for each in candidates)
        return self._totals[name]

    @cached_property
    def _avoided(self) -> set[str]:
        """Nodes that take no pods: within `consolidateAfter`, about to go, reserved or recently pressured."""
        view = self._view
        return (
            view.spoken_for
            | view.landings.pressured
            | {
                candidate.host_name
                for candidate in view.candidates.values()
                if (eligible_at := view.consolidatable_at(candidate))
                and (eligible_at > view.now or self._is_doomed(candidate))
            }
        )

    def _is_doomed(self, candidate: Candidate) -> bool:
        return candidate.empty and not (
            self._view.obstacle(candidate, "Empty") or self._view.held_ahead(candidate)
        )

    def _affordable(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """The candidates, in order, that the disruption budgets allow to go together."""
        taken: Counter[str] = Counter()
        chosen = []
        for candidate in candidates:
            taken[candidate.pool.name] += 1
            if taken[candidate.pool.name] <= self._view.allowed(candidate.pool, "Underutilized"):
                chosen.append(candidate)
        return chosen[:MOST_AT_ONCE]

    def _longest_prefix(self, candidates: Sequence[Candidate]) -> Generator[None, None, Command | None]:
        best, low, high = None, 2, len(candidates)
        while low <= high:
            size = (low + high) // 2
            if isinstance(found := self.attempt(candidates[:size]), Command):
                best, low = found, size + 1
            else:
                high = size - 1
            yield None
        return best

    def _extended(self, command: Command, rest: Sequence[Candidate]) -> Generator[None, None, Command]:
        """Adds more candidates one at a time, because one immovable node makes every longer prefix fail."""
        for candidate in rest[:MOST_AT_ONCE] if not command.launches else ():
            candidates = [*command.candidates, candidate]
            if self._affordable(candidates) == candidates:
                found = self.attempt(candidates)
                command = found if isinstance(found, Command) and not found.launches else command
                yield None
        return command
