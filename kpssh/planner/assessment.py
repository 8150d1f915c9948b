"""Which of a cluster's Nodes could sleep if kpssh adopted them.

It adopts every worker on paper, and then asks consolidation the questions that the provider would ask.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from kpssh.api import karpenter, names
from kpssh.api.adoption import is_control_plane, on_node, why_not_a_worker
from kpssh.api.base import Metadata, NameRef
from kpssh.api.conditions import READY
from kpssh.api.core import Node
from kpssh.api.host import ClaimRef, HostSpec, HostState, HostStatus, SSHHost
from kpssh.api.karpenter import NodeClaim, NodePool
from kpssh.api.nodeclass import NodeClassSpec, SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.planner.disruption.candidates import Candidate
from kpssh.planner.disruption.consolidation import Consolidation
from kpssh.planner.disruption.view import DisruptionView, Note
from kpssh.planner.masks import indices
from kpssh.planner.rules.demand import Demand
from kpssh.planner.state.nodes import Stage
from kpssh.planner.state.own_pods import homeless_pod
from kpssh.planner.state.parsed_pods import parse_pod
from kpssh.planner.state.pending import is_never_evicted, is_protected
from kpssh.planner.state.snapshot import Snapshot

# How many pod placements each search for sleepers may simulate. After that it settles for this share of the
# most that there could be, which bounds the time on a large cluster.
_EFFORT, _CLOSE_ENOUGH = 3_000, 0.95
_NO_ROOM = "there is no room elsewhere for its pods"


class Verdict(StrEnum):
    NOW = "now"
    SOMETIMES = "sometimes"
    STAYS = "stays"


@dataclass(frozen=True)
class Assessment:
    node: Node
    verdict: Verdict
    reason: str


def assess(snapshot: Snapshot) -> list[Assessment]:
    """The snapshot needs none of kpssh's own kinds. The Nodes that could sleep now could do so together."""
    static = [pod for pod in snapshot.pods if is_control_plane(pod)]
    found = {node.name: said for node in snapshot.nodes if (said := _by_what_it_is(node, static))}
    workers = {node.name for node in snapshot.nodes} - found.keys()
    while (pod := homeless_pod(snapshot.pods, snapshot.nodes, workers)) and pod.spec.node_name in workers:
        workers.remove(pod.spec.node_name)
        found[pod.spec.node_name] = Verdict.STAYS, f"kpssh's own pod {pod.key} needs a Node that stays on"

    view = DisruptionView(_adopted_on_paper(snapshot, workers))
    bound, movers = _bound_pods(view), []
    for name, candidate in view.candidates.items():
        if said := _obstacle(view, candidate, bound):
            found[name] = said
        else:
            movers.append(candidate)
    found |= _by_room(view, movers)
    return [Assessment(node, *found[node.name]) for node in snapshot.nodes]


def _by_what_it_is(node: Node, pods: Sequence[Pod]) -> tuple[Verdict, str] | None:
    if why := why_not_a_worker(node, on_node(pods, node)):
        return Verdict.STAYS, why
    if node.kept and node.spec.unschedulable:
        return Verdict.NOW, "kpssh has taken it out already"
    return None if node.ready else (Verdict.STAYS, "it is not Ready")


def _adopted_on_paper(snapshot: Snapshot, workers: set[str]) -> Snapshot:
    now, named = snapshot.now, Metadata(name=names.EXISTING)
    node_class = SSHNodeClass(
        metadata=named, spec=NodeClassSpec(join_profile_ref=NameRef(name=names.EXISTING))
    )
    reference = karpenter.NodeClassRef(group=names.GROUP, kind=SSHNodeClass.KIND, name=names.EXISTING)
    template = karpenter.Template(spec=karpenter.TemplateSpec(node_class_ref=reference, requirements=()))
    pool = NodePool(metadata=named, spec=karpenter.NodePoolSpec(template=template))
    claim_spec = karpenter.NodeClaimSpec(node_class_ref=reference, requirements=())
    joined = karpenter.NodeClaimStatus().with_condition(karpenter.INITIALIZED, True, now)
    host_spec = HostSpec(address="unknown", ssh_key_secret_ref=NameRef(name="none"), adoption="KeepNode")
    in_use = HostStatus(state=HostState.IN_USE).with_condition(READY, True, now)
    hosts, claims, nodes = [], [], []
    for node in snapshot.nodes:
        if (name := node.name) in workers:
            meta = Metadata(name=name, uid=name, labels={names.NODE_POOL: pool.name})
            claims.append(NodeClaim(metadata=meta, spec=claim_spec, status=joined.but(node_name=name)))
            status = in_use.but(
                claim_ref=ClaimRef(name=name, uid=name), observed_capacity=node.status.capacity
            )
            hosts.append(SSHHost(metadata=meta, spec=host_spec, status=status))
            notes = node.annotations | {names.NODE_CLAIM: f"{name}/{name}", names.ADOPTED: names.KEEP_NODE}
            labels = node.labels | {names.MANAGED: "true"}
            node = node.but(metadata=node.metadata.but(labels=labels, annotations=notes, owner_references=()))
        nodes.append(node)
    return replace(snapshot, hosts=hosts, claims=claims, nodes=nodes, classes=[node_class], pools=[pool])


def _bound_pods(view: DisruptionView) -> set[str]:
    """The keys of the pods that could run on no other Node, however much room there were."""
    cluster = view.cluster
    pods = [pod for candidate in view.candidates.values() for pod in candidate.movable]
    usable = cluster.stages[Stage.SETTLED] | cluster.stages[Stage.JOINING]
    return {
        pod.key
        for group in Demand(cluster, pods, 0, {}).groups
        if (nodes := group.required.nodes & usable).bit_count() <= 1
        for pod in group.pods
        if not nodes & ~cluster.by_name[pod.spec.node_name]
    }


def _obstacle(view: DisruptionView, candidate: Candidate, bound: set[str]) -> tuple[Verdict, str] | None:
    moving, node = view.moving, candidate.node
    assert node
    uncordoned = node.but(spec=node.spec.but(unschedulable=False))
    if why := candidate.protection(view.now, pods=False) or moving.why_node_stays(uncordoned):
        return Verdict.STAYS, why
    reasons = [(True, why)] if (why := moving.why_node_stays(node)) else []
    for pod in candidate.pods:
        why = moving.why_not_moved(pod, candidate.node_class)
        if why or pod.key in bound:
            passes = _ends_by_itself(pod) or not (pod.key in bound or _always_stays(view, candidate, pod))
            reasons.append((passes, f"pod {pod.key} {why or _why_bound(view, node, pod)}"))
    if not reasons:
        return None
    passes, why = min(reasons)
    return Verdict.SOMETIMES if passes else Verdict.STAYS, why


def _ends_by_itself(pod: Pod) -> bool:
    return pod.owned_by("Job") or pod.spec.restart_policy != "Always"


def _always_stays(view: DisruptionView, candidate: Candidate, pod: Pod) -> bool:
    protected = is_protected(pod, view.now) and pod.annotations[names.DO_NOT_DISRUPT] == "true"
    blocked = is_never_evicted(pod, view.snapshot.budgets)
    return bool(
        protected or blocked or pod.spec.resource_claims or view.moving.loss(pod, candidate.node_class)
    )


def _why_bound(view: DisruptionView, node: Node, pod: Pod) -> str:
    for volume in view.moving.anchors.volumes_on(node):
        if (ref := volume.spec.claim_ref) and f"{ref.namespace}/{ref.name}" in pod.claim_keys:
            return f"uses PersistentVolume {volume.name}, which is pinned to it"
    return "can run on no other Node"


def _most_by_totals(view: DisruptionView, busy: Sequence[Candidate]) -> int:
    """How many of these, in order, could leave if free room could be pooled across Nodes."""
    cluster, most = view.cluster, len(busy)
    for resource in ("cpu", "memory", "pods"):
        free = {
            cluster.nodes[index].name: max(0, cluster.free[index].get(resource, 0))
            for index in indices(cluster.stages[Stage.SETTLED])
        }
        room = sum(free.values())
        for count, each in enumerate(busy[:most]):
            moved = (dict(parse_pod(pod).footprint.requests).get(resource, 0) for pod in each.movable)
            if (room := room - free.get(each.host_name, 0) - sum(moved)) < 0:
                most = count
                break
    return most


def _by_room(view: DisruptionView, movers: Sequence[Candidate]) -> dict[str, tuple[Verdict, str]]:
    """Takes out the Nodes that cost least to empty, for as long as the rest have room for their pods."""
    consolidation = Consolidation(view)
    found = {
        each.name: (Verdict.NOW, "it runs no pod that would have to move") for each in movers if each.empty
    }
    busy = sorted((each for each in movers if not each.empty), key=lambda each: (each.cost, each.name))
    low, high, effort = 0, _most_by_totals(view, busy), _EFFORT
    size = math.ceil(high * _CLOSE_ENOUGH)
    while low < high and (effort > 0 or low < high * _CLOSE_ENOUGH):
        effort -= sum(len(each.movable) for each in busy[:size])
        fits = not isinstance(consolidation.attempt(busy[:size]), Note)
        low, high = (size, high) if fits else (low, size - 1)
        size = (low + high + 1) // 2
    leaving, effort = busy[:low], _EFFORT if effort > 0 else 0
    for candidate in busy[low:]:
        effort -= sum(len(each.movable) for each in (*leaving, candidate)) if effort > 0 else 0
        together = [candidate, *leaving]
        if effort > 0 and not isinstance(consolidation.attempt(together), Note):
            leaving.append(candidate)
        else:
            no_room = _NO_ROOM + (" once the others sleep" if leaving else "")
            found[candidate.name] = (
                Verdict.SOMETIMES,
                (effort > 0 and consolidation.risk(together)) or no_room,
            )
    return found | {each.name: (Verdict.NOW, "its pods fit on the Nodes that remain") for each in leaving}
