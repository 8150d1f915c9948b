"""Simulates removing some nodes, to learn whether their pods would fit elsewhere."""

from collections.abc import Collection, Sequence

from kpssh.api.pod import Placeholder
from kpssh.planner.masks import indices, mask_of
from kpssh.planner.placing.schedule import schedule
from kpssh.planner.placing.simulation import Simulation
from kpssh.planner.plan import Plan, read_plan
from kpssh.planner.rules.demand import Demand
from kpssh.planner.state.cluster import Cluster
from kpssh.planner.state.nodes import Stage
from kpssh.planner.state.offers import personal_use
from kpssh.planner.state.pending import movable

# The search is kept short: the scheduler would not find a packing that takes long to find.
_EFFORT = 2_000


def relocate(
    cluster: Cluster,
    hosts: Collection[str],
    *,
    avoid: Collection[str] = (),
    launches: int = 0,
    below_price: float = float("inf"),
    keep_spreads: bool = False,
    wake: bool = False,
    placeholders: Sequence[Placeholder] = (),
) -> Plan | None:
    """Where the pods on `hosts` would go if those hosts left. None if any pod would have no place.

    The pods may go to settled nodes other than `avoid`, and to at most `launches` hosts that each
    cost less than `below_price`. Those must be awake, unless `wake`. A host in personal use is never taken
    just to save money.
    Pods that are already pending compete for the existing room. The `placeholders` must have a place too.
    """
    leaving = sum(cluster.by_name.get(name, 0) for name in set(hosts)) & ~cluster.launchable
    evicted = [
        pod
        for index in indices(leaving)
        if (claim := cluster.nodes[index].claim)
        for pod in movable(cluster.snapshot, cluster.pods_on(index), claim.class_name)
    ]
    if not evicted:
        return Plan()
    saving = below_price < float("inf")
    launchable_hosts = mask_of(
        index
        for index in indices(cluster.stages[Stage.SPARE] if launches else 0)
        if (made := cluster.nodes[index].offer)
        and made.price < below_price
        and (wake or not cluster.nodes[index].wake)
        and not (saving and personal_use(made.host))
    )
    unfit = cluster.stages[Stage.JOINING] | (0 if wake else cluster.stages[Stage.WANTED])
    unfit |= sum(cluster.by_name.get(name, 0) for name in set(avoid))
    keys = {pod.key for pod in evicted}
    waiting = [pod for pod in cluster.pending if pod.key not in keys]
    barred = dict.fromkeys(keys, unfit) | {pod.key: launchable_hosts for pod in waiting}
    demand = Demand(
        cluster, [*evicted, *waiting, *placeholders], leaving | cluster.stages[Stage.LEAVING], barred
    )
    simulation = Simulation(demand, ~cluster.stages[Stage.SPARE] | launchable_hosts, most_launches=launches)
    seats = schedule(simulation, cluster.snapshot.hints, _EFFORT)
    is_seated = keys.union(each.key for each in placeholders) <= seats.keys()
    if not is_seated or (keep_spreads and _narrows_a_spread(simulation, leaving, keys)):
        return None
    return read_plan(simulation, seats)


def _narrows_a_spread(simulation: Simulation, leaving: int, evicted: Collection[str]) -> bool:
    """Whether the move would break a topology spread while the nodes drain.

    The scheduler counts a draining node's domain as empty, so it would hold a pod back and a host would join.
    """
    state, demand = simulation.state, simulation.demand
    launched = (state.running & simulation.cluster.launchable).bit_count()
    moved = {group for group in demand.groups if any(pod.key in evicted for pod in group.pods)}
    for group, index, _ in state.placements:
        for balance in group.required.rules.balances if group in moved else ():
            tally = balance.tally
            going = list(indices(leaving & tally.keyed & group.required.nodes))
            if tally.local:
                lost = len(going) > launched
            else:
                lost = any(not tally.domain(each) & state.running & tally.scope for each in going)
            if lost and tally.more_than(balance.headroom + 1) >> index & 1:
                return True
    return False
