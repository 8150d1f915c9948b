"""Which hosts the placeholders must give up, so that a real pod gets within a limit or `maxPowered`."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Set
from dataclasses import replace

from kpssh.api.host import SSHHost
from kpssh.api.pod import Placeholder
from kpssh.planner.disruption.emptiness import idle_nodes, without_nodes
from kpssh.planner.disruption.view import DisruptionView
from kpssh.planner.plan import Plan, plan
from kpssh.planner.state.offers import billed_cpu
from kpssh.planner.state.snapshot import Snapshot


def _device(host: SSHHost) -> str | None:
    power = host.spec.power
    return power.device_ref.name if power and power.policy == "OnDemand" else None


def _at_rest(view: DisruptionView, staying: Collection[str]) -> Snapshot:
    """The cluster once every host without work has left and gone to sleep, apart from those that stay."""
    joining = (each for each in view.candidates.values() if not each.initialized and each.empty)
    going = [each for each in (*idle_nodes(view).values(), *joining) if each.host_name not in staying]
    after, asleep, hosts = without_nodes(view, going), Counter[str | None](), []
    for host in after.hosts:
        if host.name not in staying and not (host.status.claim_ref or host.holds.request):
            asleep[_device(host)] += not host.is_off
            host = host.but(status=host.status.but(wanted=None))
        hosts.append(host)
    devices = [
        each.but(spec=each.spec.but(max_powered=most + asleep[each.name]))
        if (most := each.spec.max_powered)
        else each
        for each in after.power_devices
    ]
    return replace(after, hosts=hosts, power_devices=devices)


def hosts_to_free(snapshot: Snapshot, present: Plan, held: Set[str]) -> list[str]:
    """`held` are the hosts on which the present plan has placeholders and no pending pod."""
    has_limits = any(each.spec.limits for each in snapshot.pools)
    if not (
        has_limits or any(each.spec.max_powered for each in snapshot.power_devices) or snapshot.pools[1:]
    ):
        return []
    view, awaited = DisruptionView(snapshot), present.by_host.keys() - held
    stuck = sum(not isinstance(each.pod, Placeholder) for each in present.unschedulable)
    best = plan(_at_rest(view, awaited))
    if len(best.unschedulable) >= stuck:
        return []
    offers = [each.offer for each in best.launches]
    taken, devices = {each.host.name for each in offers}, {_device(each.host) for each in offers} - {None}
    pools = {each.pool.name for each in offers if each.pool and each.pool.spec.limits}
    pool_of = {each.host_name: each.pool.name for each in view.candidates.values()}
    pool_of |= {each.offer.host.name: each.offer.pool.name for each in present.launches if each.offer.pool}

    def promise(host: SSHHost) -> tuple[object, ...]:
        is_rival = pool_of.get(host.name) in pools or _device(host) in devices
        return host.name in taken, is_rival, billed_cpu(host), host.name

    hosts = sorted((each for each in snapshot.hosts if each.name in held), key=promise, reverse=True)
    order = [each.name for each in hosts]

    def is_enough(count: int) -> bool:
        return len(plan(_at_rest(view, {*awaited, *order[count:]})).unschedulable) <= len(best.unschedulable)

    return order[: bisect_left(range(len(order)), True, key=is_enough)]
