"""What this segment's hosts cost while their Nodes exist, and what leaving has saved.

The meter advances on each change of a Node, not on a timer, so a zombie that lives for two seconds
is counted for two seconds.
"""

from collections import defaultdict
from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from kpssh.api import names
from kpssh.api.base import Resource
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.api.values.clock import monotonic
from kpssh.api.values.quantity import amount
from kpssh.fleet.history.savings import host_price, saving
from kpssh.fleet.runtime.endpoints import exporting
from kpssh.fleet.runtime.manager import Manager, forever

# (what, pool) to a rate: vCPUs, or price per hour.
Rates = dict[tuple[str, str], float]


class Billing:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._by_host: dict[str, Rates] = {}
        self._rates: Rates = defaultdict(float)
        self._totals: Rates = defaultdict(float)
        self._read_at = monotonic()

    async def run(self) -> None:
        caches = self._manager.caches
        with (
            caches.hosts.on_change(self._host_changed),
            caches.nodes.on_change(self._node_changed),
            caches.classes.on_change(self._prices_changed),
            caches.overlays.on_change(self._prices_changed),
            caches.pools.on_change(self._prices_changed),
            exporting(self._collect),
        ):
            await forever()

    def _host_changed(self, old: SSHHost | None, new: SSHHost | None) -> None:
        if host := new or old:
            self._set(host.name, self._rates_of(new) if new and self._manager.in_segment(new) else {})

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if node := new or old:
            for host in self._manager.caches.hosts_of(node):
                self._host_changed(host, host)

    def _prices_changed(self, old: Resource | None, new: Resource | None) -> None:
        if not (old and new and old.metadata.generation == new.metadata.generation):
            for host in self._manager.caches.hosts:
                self._host_changed(host, host)

    def _rates_of(self, host: SSHHost) -> Rates:
        caches = self._manager.caches
        price, nodes = host_price(caches, host), caches.billed_nodes(host)
        if not nodes:
            return {("avoided", ""): saving(caches, host).price_per_hour}
        membership = host.status.membership or host.status.last_membership
        pool = nodes[0].labels.get(names.NODE_POOL) or (membership.node_pool if membership else "")
        # The bill counts the CPUs that the Node reports, whatever the host lends.
        vcpus = sum(amount("cpu", node.status.capacity.get("cpu", "0")) for node in nodes) / 1000
        return {
            ("vcpus", pool): vcpus,
            ("price", pool): price,
            ("zombie", ""): 0
            if host.status.claim_ref or all(node.kept or node.adopted for node in nodes)
            else vcpus,
        }

    def _set(self, name: str, rates: Rates) -> None:
        if rates == (old := self._by_host.get(name, {})):
            return
        now = monotonic()
        for key, rate in self._rates.items():
            self._totals[key] += rate * (now - self._read_at)
        self._read_at = now
        for key in old.keys() | rates.keys():
            self._rates[key] = round(self._rates[key] + rates.get(key, 0) - old.get(key, 0), 9)
        if rates:
            self._by_host[name] = rates
        else:
            del self._by_host[name]

    def _collect(self) -> Iterator[Metric]:
        rates, totals, elapsed = dict(self._rates), dict(self._totals), monotonic() - self._read_at
        pools = {pool for kind, pool in rates if kind == "vcpus"}
        pools |= {pool.name for pool in self._manager.caches.pools if pool.ours}
        for what, per_second, gauge, counter in _SERIES:
            by_pool = what in ("vcpus", "price")
            labels = ["nodepool"] if by_pool else []
            now = GaugeMetricFamily(*gauge, labels=labels)
            summed = CounterMetricFamily(*counter, labels=labels)
            for pool in sorted(pools) if by_pool else [""]:
                rate, values = rates.get((what, pool), 0), [pool] if by_pool else []
                now.add_metric(values, rate)
                summed.add_metric(values, (totals.get((what, pool), 0) + rate * elapsed) * per_second)
            yield now
            yield summed
        zombies = GaugeMetricFamily(
            "kpssh_host_zombie_vcpus", "vCPUs of a Node that no claim owns.", labels=["host"]
        )
        for name, own in list(self._by_host.items()):
            if vcpus := own.get(("zombie", "")):
                zombies.add_metric([name], vcpus)
        yield zombies


_SERIES = (
    (
        "vcpus",
        1,
        ("kpssh_attached_vcpus", "vCPUs of hosts that have a Node."),
        ("kpssh_attached_vcpu_seconds", "vCPU-seconds of hosts that had a Node."),
    ),
    (
        "zombie",
        1,
        ("kpssh_zombie_vcpus", "vCPUs of Nodes that no claim owns."),
        ("kpssh_zombie_vcpu_seconds", "vCPU-seconds of Nodes that no claim owned."),
    ),
    (
        "price",
        1 / 3600,
        ("kpssh_price_per_hour", "The hourly price of hosts that have a Node."),
        ("kpssh_price", "The price run up by hosts that had a Node."),
    ),
    (
        "avoided",
        1 / 3600,
        ("kpssh_price_avoided_per_hour", "The hourly price of hosts that have no Node."),
        ("kpssh_price_avoided", "The price avoided, against keeping every host joined."),
    ),
)
