"""Where a pod's volumes let it go."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from kpssh.api import names
from kpssh.api.pod import Pod
from kpssh.api.storage import PersistentVolume, PersistentVolumeClaim, StorageClass
from kpssh.api.values.quantity import Amounts, amounts
from kpssh.planner.masks import mask_of
from kpssh.planner.rules.requirements import REGION, Clause, canonical
from kpssh.planner.state.cluster import Cluster
from kpssh.planner.state.parsed_pods import NODE_NAME, node_terms

# The prefix of a made-up resource: how many more volumes of one CSI driver a node can attach.
ATTACHMENTS = "attachments for "
NO_PROVISIONER = "kubernetes.io/no-provisioner"


class Unusable(Exception):
    """The pod's volume is unusable on every node."""


class Reach(NamedTuple):
    nodes: int
    attachments: tuple[tuple[str, int], ...] = ()


def _size(quantities: dict[str, str]) -> int:
    return amounts(quantities).get("storage", 0)


def preference(volume: PersistentVolume) -> tuple[bool, int, str]:
    """The order in which a claim takes volumes: one that is reserved, and then the smallest."""
    return volume.spec.claim_ref is None, _size(volume.spec.capacity), volume.name


def suits(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    owner, wants = volume.spec.claim_ref, claim.spec
    return (
        (owner is None or f"{owner.namespace}/{owner.name}" == claim.key)
        and not volume.deleting
        and volume.spec.volume_mode == wants.volume_mode
        and set(wants.access_modes) <= set(volume.spec.access_modes)
        and _size(volume.spec.capacity) >= _size(wants.resources.requests)
        and (wants.selector is None or wants.selector.matches(volume.labels))
    )


class Volumes:
    """The volumes of one simulation. Each unbound volume is given to at most one claim."""

    def __init__(self, cluster: Cluster, gone: int, pending: Iterable[Pod]) -> None:
        snapshot = cluster.snapshot
        self._cluster = cluster
        self._claims = {each.key: each for each in snapshot.volume_claims}
        self._volumes = {each.name: each for each in snapshot.volumes}
        self._classes = {each.name: each for each in snapshot.storage_classes}
        self._unbound: dict[str, list[PersistentVolume]] = {}
        self._matched: dict[str, PersistentVolume] = {}
        self._users: dict[str, str] = {}
        self._mounted: dict[int, set[str]] = {}
        for pod, index in cluster.residents if self._claims else ():
            for key in pod.claim_keys if pod.spec.volumes and not gone >> index & 1 else ():
                self._users[key] = pod.key
                self._mounted.setdefault(index, set()).add(key)
        self._limits = {
            node.name: limits
            for node in snapshot.csi_nodes
            if (limits := {each.name: each.allocatable.count for each in node.spec.drivers or ()})
        }
        self._limited = {name for each in self._limits.values() for name in each if each[name] is not None}
        mounts = Counter(key for pod in (pending if self._limited else ()) for key in pod.claim_keys)
        self._counted = {key for keys in self._mounted.values() for key in keys}
        self._shared = {key for key, count in mounts.items() if count > 1 or key in self._counted}
        self._attachable: dict[tuple[str, frozenset[str]], int] = {}

    def _driver(self, key: str) -> str | None:
        claim = self._claims.get(key)
        if claim and (volume := self._volumes.get(claim.spec.volume_name)):
            return volume.spec.csi.driver if volume.spec.csi else None
        storage_class = self._classes.get(claim.spec.storage_class_name or "") if claim else None
        return storage_class.provisioner if storage_class else None

    def attachments_left(self, index: int, resource: str) -> int | None:
        """None if the node has no limit, as with a host that has yet to join."""
        node, driver = self._cluster.nodes[index].existing, resource.removeprefix(ATTACHMENTS)
        limit = self._limits.get(node.name, {}).get(driver) if node else None
        if limit is None:
            return None
        return limit - sum(self._driver(key) == driver for key in self._mounted.get(index, ()))

    def reach(self, pod: Pod, wanted: int, likely: Callable[[], int]) -> Reach:
        """`wanted` are the nodes that would suit the pod otherwise. `likely` finds those with room now."""
        nodes = self._cluster.everything
        attachments: Amounts = {}
        keys_by_resource: dict[str, list[str]] = {}
        for key in pod.claim_keys:
            nodes &= self._claim_reach(self._usable_claim(key, pod), wanted & nodes, likely)
            if (driver := self._driver(key)) in self._limited:
                keys_by_resource.setdefault(f"{ATTACHMENTS}{driver}", []).append(key)
        for resource, keys in keys_by_resource.items():
            # A volume is attached to a node once, so only the first of the pods that share it is charged.
            if first_uses := sum(key not in self._shared or key not in self._counted for key in keys):
                attachments[resource] = first_uses
            if self._shared.intersection(keys):
                nodes &= self._can_attach(resource, frozenset(keys))
                self._counted.update(keys)
        return Reach(nodes, tuple(attachments.items()))

    def _can_attach(self, resource: str, keys: frozenset[str]) -> int:
        if (resource, keys) not in self._attachable:
            self._attachable[resource, keys] = mask_of(
                index
                for index in range(len(self._cluster.nodes))
                if (left := self.attachments_left(index, resource)) is None
                or len(keys - self._mounted.get(index, set())) <= max(0, left)
            )
        return self._attachable[resource, keys]

    def _usable_claim(self, key: str, pod: Pod) -> PersistentVolumeClaim:
        claim = self._claims.get(key)
        if claim is None:
            raise Unusable(f"PersistentVolumeClaim {key} does not exist")
        if claim.deleting:
            raise Unusable(f"PersistentVolumeClaim {key} is being deleted")
        if claim.status.phase == "Lost":
            raise Unusable(f"PersistentVolumeClaim {key} has lost its volume")
        if "ReadWriteOncePod" in claim.spec.access_modes and self._users.setdefault(key, pod.key) != pod.key:
            raise Unusable(f"PersistentVolumeClaim {key} is ReadWriteOncePod, and {self._users[key]} has it")
        return claim

    def _claim_reach(self, claim: PersistentVolumeClaim, wanted: int, likely: Callable[[], int]) -> int:
        cluster = self._cluster
        if name := claim.spec.volume_name:
            if name not in self._volumes:
                raise Unusable(f"PersistentVolume {name} of claim {claim.key} does not exist")
            return self._volume_reach(self._volumes[name])
        storage_class = self._classes.get(claim.spec.storage_class_name or "")
        if storage_class is None or storage_class.volume_binding_mode != "WaitForFirstConsumer":
            named = claim.spec.storage_class_name
            why = "does not wait for a pod" if storage_class else "does not exist"
            cause = f"its StorageClass {named} {why}" if named else "has no StorageClass"
            raise Unusable(f"PersistentVolumeClaim {claim.key} is unbound, and {cause}")
        if node_name := claim.annotations.get(names.SELECTED_NODE):
            return cluster.matching((Clause(NODE_NAME, "In", (node_name,)),))
        if storage_class.provisioner == NO_PROVISIONER:
            likeliest = self._match(claim, storage_class, wanted & likely())
            return likeliest or self._match(claim, storage_class, wanted)
        terms = [
            tuple(Clause(each.key, "In", each.values) for each in term.match_label_expressions)
            for term in storage_class.allowed_topologies
        ]
        return cluster.matching_any(terms or [()])

    def _volume_reach(self, volume: PersistentVolume) -> int:
        cluster = self._cluster
        nodes = cluster.matching_any(node_terms(volume.spec.node_affinity.required))
        # Older volumes name their zones in labels, which do not bind a node that is in no zone.
        zoned = cluster.having(names.ZONE) | cluster.having(REGION)
        for key, value in volume.labels.items():
            if canonical(key) in (names.ZONE, REGION):
                nodes &= cluster.matching((Clause(canonical(key), "In", tuple(value.split("__"))),)) | ~zoned
        return nodes

    def _match(self, claim: PersistentVolumeClaim, storage_class: StorageClass, wanted: int) -> int:
        """Picks a static volume: one reserved for the claim, or else the smallest that `wanted` can mount."""
        if claim.key not in self._matched:
            if storage_class.name not in self._unbound:
                self._unbound[storage_class.name] = sorted(
                    (
                        each
                        for each in self._volumes.values()
                        if each.spec.storage_class_name == storage_class.name
                    ),
                    key=preference,
                )
            volumes = self._unbound[storage_class.name]
            for position, volume in enumerate(volumes):
                if suits(volume, claim) and (volume.spec.claim_ref or self._volume_reach(volume) & wanted):
                    self._matched[claim.key] = volumes.pop(position)
                    break
            else:
                return 0
        return self._volume_reach(self._matched[claim.key])
