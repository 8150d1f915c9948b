"""Static pools, which hold `replicas` nodes whatever the demand."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from kpssh.api import karpenter, names
from kpssh.api.karpenter import NodeClaim, NodePool
from kpssh.api.values.quantity import amounts
from kpssh.planner.disruption.candidates import predecessors
from kpssh.planner.disruption.view import DisruptionView
from kpssh.planner.plan import Launch
from kpssh.planner.state.launchable_hosts import LaunchableHosts, affordable
from kpssh.planner.state.pools import LabelWishes
from kpssh.planner.state.snapshot import Snapshot


def _replicas(pool: NodePool, claims: Iterable[NodeClaim]) -> tuple[list[NodeClaim], int]:
    """The claims that count as replicas, and the number of all live claims, replacements included."""
    live = {
        each.name: each for each in claims if each.pool_name == pool.name and each.ours and not each.deleting
    }
    going = {name for name, each in live.items() if each.status.holds(karpenter.DISRUPTION_REASON)}
    serving = (each for each in live.values() if names.ERRAND not in each.annotations)
    return [each for each in serving if going.isdisjoint(predecessors(each))], len(live)


def shortfall(pool: NodePool, claims: Iterable[NodeClaim]) -> int:
    """How many claims to add, within `limits.nodes`. A negative number is how many to remove."""
    counted, live = _replicas(pool, claims)
    missing = (pool.spec.replicas or 0) - len(counted)
    most = amounts(pool.spec.limits).get("nodes")
    return missing if missing <= 0 or most is None else max(0, min(missing, most - live))


def unbound(pool: NodePool) -> NodePool:
    """The pool without `replicas` or limits, so that the planner treats it as dynamic."""
    return pool.but(spec=pool.spec.but(replicas=None, limits={}))


def static_launches(snapshot: Snapshot, pool: NodePool, count: int) -> list[Launch]:
    """The best hosts for the pool: those that hold data, and then awake, cheap, warm, longest unused."""
    launchable_hosts = LaunchableHosts(replace(snapshot, pools=[unbound(pool)]), [], LabelWishes())
    balances = dict(launchable_hosts.balances)
    launches: dict[str, Launch] = {}
    for node in sorted(launchable_hosts.nodes, key=lambda each: each.kept is None):
        if (
            len(launches) < count
            and node.offer
            and node.name not in launches
            and affordable(node.charges, balances)
        ):
            balances |= {account: balances[account] - charge for account, charge in node.charges.items()}
            launches[node.name] = Launch(replace(node.offer, pool=pool), [], node.wake, {})
    return list(launches.values())


def surplus(view: DisruptionView, pool: NodePool) -> Sequence[NodeClaim]:
    """The claims beyond `replicas` that are cheapest to lose. Protected ones go last; budgets are ignored."""
    counted, _ = _replicas(pool, view.snapshot.claims)

    def reluctance(claim: NodeClaim) -> tuple[bool, bool, bool, bool, bool, float, str]:
        candidate = view.candidates[claim.name]
        protected, launched = bool(candidate.protection(view.now)), claim.status.holds(karpenter.LAUNCHED)
        losing = candidate.node and view.moving.first_loss(
            candidate.node, candidate.pods, candidate.node_class
        )
        return (
            launched,
            protected,
            bool(losing),
            not candidate.empty,
            candidate.initialized,
            candidate.cost,
            claim.name,
        )

    return sorted(counted, key=reluctance)[: max(0, len(counted) - (pool.spec.replicas or 0))]
