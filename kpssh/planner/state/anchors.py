"""Which Nodes hold data, and what a kept Node will be when its host joins again.

Deleting a Node is not neutral: TopoLVM deletes its volumes, and Longhorn fails its replicas.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from kpssh.api import names
from kpssh.api.attribution import keeper
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.storage import LonghornReplica, PersistentVolume, PersistentVolumeClaim
from kpssh.planner.rules.requirements import canonical
from kpssh.planner.state.parsed_pods import NODE_NAME, node_terms

# A selector on these labels does not pin a volume to a Node, even if only one Node happens to match.
_SHARED_LABELS = (names.ARCH, names.OS, names.INSTANCE_TYPE, names.NODE_POOL, names.CAPACITY_TYPE)
_SHARED_ENDINGS = ("zone", "zone-id", "region")
ADOPTED_WORKER = "it is an adopted worker"


def pins(volume: PersistentVolume) -> Iterator[tuple[str, str]]:
    """The labels by which a volume may name its Nodes."""
    for term in node_terms(volume.spec.node_affinity.required):
        for key, operator, values in term:
            shared = canonical(key) in _SHARED_LABELS or key.endswith(_SHARED_ENDINGS)
            if operator == "In" and not shared:
                yield from ((key, value) for value in values)


class Anchors:
    def __init__(
        self,
        nodes: Iterable[Node],
        volumes: Iterable[PersistentVolume],
        volume_claims: Iterable[PersistentVolumeClaim],
        replicas: Iterable[LonghornReplica],
    ) -> None:
        self._nodes = list(nodes)
        self._volumes: dict[tuple[str, str], list[PersistentVolume]] = {}
        # A released volume keeps its claimRef, and its data until someone reclaims it.
        for volume in (each for each in volumes if each.spec.claim_ref):
            for pin in pins(volume):
                self._volumes.setdefault(pin, []).append(volume)
        self._provisioning = {
            claim.annotations.get(names.SELECTED_NODE): claim.key
            for claim in volume_claims
            if not claim.spec.volume_name
        }
        self._replicas = {each.spec.node_id: each.spec.volume_name for each in replicas}

    def volumes_on(self, node: Node) -> list[PersistentVolume]:
        found = {
            volume.name: volume
            for pin in ((NODE_NAME, node.name), *node.labels.items())
            if pin in self._volumes and self._singles_out(node, *pin)
            for volume in self._volumes[pin]
        }
        return [found[name] for name in sorted(found)]

    def _singles_out(self, node: Node, key: str, value: str) -> bool:
        if key == names.HOSTNAME or value == node.name:
            return True
        return not any(other.labels.get(key) == value for other in self._nodes if other.name != node.name)

    def replica_on(self, node: Node) -> str | None:
        volume = self._replicas.get(node.name)
        return None if volume is None else f"it holds a replica of the Longhorn volume {volume}"

    def data_on(self, node: Node) -> str | None:
        """Why the Node must not be deleted."""
        if volumes := self.volumes_on(node):
            return f"PersistentVolume {volumes[0].name} is pinned to it"
        if claim := self._provisioning.get(node.name):
            return f"a volume is being made on it for PersistentVolumeClaim {claim}"
        return self.replica_on(node)

    def reason_to_keep(self, node: Node, host: SSHHost | None) -> str | None:
        """Why to keep the Node: it is adopted, holds data, or has a person's cordon and a host to rejoin."""
        if node.deleting:
            return None
        if node.adopted:
            return ADOPTED_WORKER
        cordoned = node.cordoned_by_others and host and not host.deleting
        return self.data_on(node) or ("someone has cordoned it" if cordoned else None)


class FromClaim(NamedTuple):
    """The keys of what a Node got from its last claim. The next claim replaces them."""

    labels: tuple[str, ...] = ()
    annotations: tuple[str, ...] = ()
    taints: tuple[str, ...] = ()


def record_of(claim: NodeClaim) -> dict[str, str]:
    """The annotation that `from_claim` reads."""
    taints = [taint.key for taint in (*claim.spec.taints, *claim.spec.startup_taints)]
    return {names.FROM_CLAIM: json.dumps([sorted(claim.labels), sorted(claim.annotations), taints])}


def from_claim(node: Node) -> FromClaim:
    with suppress(KeyError, TypeError, ValueError):
        return FromClaim(*(tuple(map(str, keys)) for keys in json.loads(node.annotations[names.FROM_CLAIM])))
    return FromClaim()


def as_kept(node: Node, claim: NodeClaim, host: SSHHost) -> Node:
    """The Node as it would be if it were kept after its host left, for a simulation."""
    notes = {names.KEPT: "", names.HOST: host.name, names.POOL_NAMESPACE: host.namespace, **record_of(claim)}
    notes |= {} if node.cordoned_by_others else {names.CORDONED: "true"}
    metadata = node.metadata.but(annotations=node.annotations | notes)
    return node.but(metadata=metadata, spec=node.spec.but(unschedulable=True))


def kept_nodes(nodes: Iterable[Node]) -> Mapping[str, Node]:
    """The kept and the adopted Nodes, by the key of their host."""
    return {key: node for node in nodes if (key := keeper(node))}
