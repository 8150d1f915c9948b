"""The rules between pods: host ports, affinity, anti-affinity and spread.

Each comes down to counting some pods in each domain of a node label, which is a Tally.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kpssh.api import names
from kpssh.api.pod import Pod
from kpssh.planner.masks import indices
from kpssh.planner.state.cluster import Cluster
from kpssh.planner.state.parsed_pods import NODE_NAME, ParsedPod, Spread, Term
from kpssh.planner.state.requests import HostPort, ports_clash


class Tally:
    """How many pods of some kind each domain holds. Only pods on nodes in `scope` count."""

    def __init__(self, cluster: Cluster, key: str, scope: int, seats: Iterable[int] = ()) -> None:
        self._cluster = cluster
        self.key = key
        self.local = key in (names.HOSTNAME, NODE_NAME)
        self.keyed = cluster.having(key)
        self.scope = scope & self.keyed
        self.above: list[int] = []
        """`above[n]` are the nodes whose domain holds more than n. Each is a subset of the one before."""
        for index in seats:
            self.add(index)

    def domain(self, index: int) -> int:
        if self.local:
            return 1 << index
        return self._cluster.domains(self.key)[self._cluster.nodes[index].labels.get(self.key)]

    def more_than(self, count: int) -> int:
        return self.above[count] if count < len(self.above) else 0

    def least(self, nodes: int) -> int:
        """The count of the emptiest domain among some nodes."""
        low, high = 0, len(self.above)
        while low < high:
            middle = (low + high) // 2
            if nodes & ~self.above[middle]:
                high = middle
            else:
                low = middle + 1
        return low

    def add(self, index: int) -> None:
        if self.scope >> index & 1:
            count = self.least(1 << index)
            if count == len(self.above):
                self.above.append(0)
            self.above[count] |= self.domain(index)

    def spans(self, nodes: int, count: int) -> bool:
        """Whether some nodes lie in at least `count` domains."""
        while nodes and count:
            nodes &= ~self.domain(nodes.bit_length() - 1)
            count -= 1
        return not count


class AntiAffinityRule(NamedTuple):
    cause: str
    tally: Tally


class AffinityRule(NamedTuple):
    tallies: tuple[Tally, ...]
    may_seed: bool
    """Whether the pod matches its own terms, so that the first such pod may go anywhere."""

    @property
    def seeding(self) -> bool:
        return self.may_seed and not any(tally.above for tally in self.tallies)

    def nodes(self) -> int:
        mask, seeding = -1, self.seeding
        for tally in self.tallies:
            mask &= tally.keyed if seeding else tally.more_than(0)
        return mask


class SpreadRule(NamedTuple):
    tally: Tally
    headroom: int
    """How many more pods than the emptiest domain a domain may hold, and still take this pod."""
    min_domains: int

    def nodes(self, present: int, hopeful: bool) -> int:
        """The nodes that keep the skew. If `hopeful`, an empty host is assumed to be launchable."""
        tally = self.tally
        present &= tally.scope
        floor = 0
        if not (hopeful and tally.local) and tally.spans(present, self.min_domains):
            floor = tally.least(present)
        return tally.keyed & ~tally.more_than(floor + self.headroom)


@dataclass(frozen=True)
class Rules:
    avoids: tuple[AntiAffinityRule, ...] = ()
    joins: tuple[AffinityRule, ...] = ()
    balances: tuple[SpreadRule, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.avoids or self.joins or self.balances)

    def __add__(self, other: "Rules") -> "Rules":
        return Rules(self.avoids + other.avoids, self.joins + other.joins, self.balances + other.balances)

    def checks(self, present: int, hopeful: bool) -> Iterator[tuple[str, int]]:
        """For each rule, the cause shown for a node that breaks it, and the nodes that pass."""
        for cause, tally in self.avoids:
            yield cause, ~tally.more_than(0)
        for join in self.joins:
            yield "ruled out by pod affinity", join.nodes()
        for balance in self.balances:
            yield f"ruled out by the spread over {balance.tally.key}", balance.nodes(present, hopeful)


_NO_RULES = Rules()


class _Watchers:
    """Finds the tallies whose terms all cover a pod, without trying each."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_label: dict[tuple[str, str] | None, list[tuple[Sequence[Term], Tally]]] = {}

    def add(self, terms: Sequence[Term], tally: Tally) -> None:
        clause = next((each for each in terms[0].selector if each.operator == "In"), None)
        labels = [(clause.key, value) for value in dict.fromkeys(clause.values)] if clause else [None]
        for label in labels:
            self._by_label.setdefault(label, []).append((terms, tally))

    def of(self, pod: Pod) -> list[Tally]:
        labels = [label for label in (None, *pod.metadata.labels.items()) if label in self._by_label]
        if not labels:
            return []
        return [
            tally
            for label in sorted(labels, key=lambda label: label or ())
            for terms, tally in self._by_label[label]
            if all(self._cluster.covers(term, pod) for term in terms)
        ]


class Topology:
    """The tallies of one simulation. Build every pod's rules before calling `fed_by` for any pod."""

    def __init__(self, cluster: Cluster, gone: int, pending: Iterable[ParsedPod]) -> None:
        self._cluster = cluster
        self._scope = cluster.everything & ~gone
        self._matching: dict[tuple[str, tuple[Term, ...], int, str], Tally] = {}
        self._fed = _Watchers(cluster)
        self._ports: dict[HostPort, Tally] = {}
        self._repellers: dict[Term, Tally] = {}
        self._repelled = _Watchers(cluster)
        self._seats: dict[Tally, Sequence[int]] = {}
        footprints = [each.footprint for each in pending]
        ports = [port for each in footprints for port in each.ports]
        for port in dict.fromkeys([*ports, *cluster.port_users]):
            self._ports[port] = self._lazy(NODE_NAME, cluster.port_users.get(port, ()))
        terms = [term for each in footprints for term in each.anti_affinity]
        for term in dict.fromkeys([*terms, *cluster.repellers]):
            self._repellers[term] = self._lazy(term.key, cluster.repellers.get(term, ()))
            self._repelled.add((term,), self._repellers[term])

    @property
    def tallies(self) -> list[Tally]:
        return [*self._matching.values(), *self._ports.values(), *self._repellers.values()]

    def _lazy(self, key: str, seats: Sequence[int]) -> Tally:
        """A tally that is counted only on first use, since most ports and terms concern no pending pod."""
        tally = Tally(self._cluster, key, self._scope)
        self._seats[tally] = seats
        return tally

    def _counted(self, tally: Tally) -> Tally:
        for index in self._seats.pop(tally, ()):
            tally.add(index)
        return tally

    def _tally(self, key: str, terms: tuple[Term, ...], use: str, scope: int = -1) -> Tally:
        cluster, identity = self._cluster, (key, terms, scope, use)
        if identity not in self._matching:
            seats = [
                index
                for pod, index in cluster.residents_of(terms[0])
                if all(cluster.covers(term, pod) for term in terms[1:])
                and not (use == "spread" and pod.deleting)
            ]
            tally = self._matching[identity] = Tally(cluster, key, self._scope & scope, seats)
            for daemon, due in cluster.daemons:
                if all(cluster.covers(term, daemon) for term in terms):
                    # A DaemonSet's pod on an unlaunched host repels pods from its zone, but attracts none.
                    for index in indices(due if tally.local or use == "avoid" else due & ~cluster.launchable):
                        tally.add(index)
            self._fed.add(terms, tally)
        return self._matching[identity]

    def avoid(self, term: Term) -> Rules:
        tally = self._tally(term.key, (term,), "avoid")
        return Rules(avoids=(AntiAffinityRule("ruled out by pod anti-affinity", tally),))

    def join(self, pod: Pod, terms: tuple[Term, ...]) -> Rules:
        """As in kube-scheduler, only a pod that all the terms cover satisfies any of them."""
        tallies = tuple(self._tally(term.key, terms, "join") for term in terms)
        return Rules(joins=(AffinityRule(tallies, all(self._cluster.covers(term, pod) for term in terms)),))

    def balance(self, pod: Pod, own: ParsedPod, spread: Spread) -> Rules:
        cluster, term = self._cluster, spread.term
        scope = cluster.selected(own) if spread.honors_affinity else cluster.everything
        if spread.honors_taints:
            scope &= cluster.tolerated(own.tolerations)
        for each in own.spreads:
            scope &= cluster.having(each.term.key)
        # An empty selector covers the pod itself, yet the scheduler counts no other pod for it.
        tally = self._tally(term.key, (term,), "spread", scope if term.selector else 0)
        headroom = max(0, spread.max_skew - cluster.covers(term, pod))
        return Rules(balances=(SpreadRule(tally, headroom, spread.min_domains),))

    def required(self, pod: Pod, own: ParsedPod) -> Rules:
        footprint, repellers = own.footprint, self._repelled.of(pod)
        if not (footprint.ports or footprint.anti_affinity or repellers or own.affinity or own.spreads):
            return _NO_RULES
        clashes = [
            AntiAffinityRule(f"with port {port[1]} taken", self._counted(tally))
            for port in own.footprint.ports
            for other, tally in self._ports.items()
            if ports_clash(port, other)
        ]
        repelled = [
            AntiAffinityRule("ruled out by another pod's anti-affinity", self._counted(tally))
            for tally in repellers
        ]
        rules = Rules(avoids=tuple(clashes))
        for term in own.footprint.anti_affinity:
            rules += self.avoid(term)
        rules += Rules(avoids=tuple(repelled))
        if own.affinity:
            rules += self.join(pod, own.affinity)
        for spread in own.spreads:
            rules += self.balance(pod, own, spread)
        return rules

    def fed_by(self, pod: Pod, own: ParsedPod) -> tuple[Tally, ...]:
        """The tallies that count this pod once it is placed."""
        if not (own.footprint.ports or own.footprint.anti_affinity):
            return tuple(dict.fromkeys(self._fed.of(pod)))
        ports = (self._ports[port] for port in own.footprint.ports)
        terms = (self._repellers[term] for term in own.footprint.anti_affinity)
        return tuple(dict.fromkeys([*self._fed.of(pod), *ports, *terms]))
