"""Finds errands, which wake a kept Node that no pod waits for: a rollout, a volume or a certificate."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from datetime import datetime

from kpssh.api import names
from kpssh.api.core import DaemonSet, Node
from kpssh.api.host import SSHHost
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.api.storage import PersistentVolume
from kpssh.planner.plan import Launch
from kpssh.planner.rules.requirements import selects
from kpssh.planner.state.adopted import has_workload
from kpssh.planner.state.anchors import Anchors
from kpssh.planner.state.cluster import Cluster
from kpssh.planner.state.launchable_hosts import affordable
from kpssh.planner.state.parsed_pods import NODE_NAME, parse_pod
from kpssh.planner.state.snapshot import Snapshot
from kpssh.planner.state.taints import DISRUPTED, OUT_OF_SERVICE, UNREACHABLE

_GENERATION, _POD_GENERATION = "deprecated.daemonset.template.generation", "pod-template-generation"


def is_rolling(daemon_set: DaemonSet) -> bool:
    status = daemon_set.status
    behind = status.updated_number_scheduled < status.desired_number_scheduled
    return behind and daemon_set.spec.update_strategy.type == "RollingUpdate" and not daemon_set.deleting


def awaits_deletion(volume: PersistentVolume) -> bool:
    """Whether the volume is due for deletion, for which its provisioner needs the Node."""
    return volume.status.phase == "Released" and volume.spec.persistent_volume_reclaim_policy == "Delete"


def rollouts(snapshot: Snapshot) -> list[DaemonSet]:
    """The rolling DaemonSets that have an outdated pod. Others only lag because a Node has just joined."""
    rolling = {each.uid: each for each in snapshot.daemon_sets if is_rolling(each)}
    outdated = {
        owner.uid
        for pod in (snapshot.pods if rolling else ())
        for owner in pod.metadata.owner_references
        if owner.uid in rolling
        and pod.labels.get(_POD_GENERATION) != rolling[owner.uid].annotations.get(_GENERATION)
    }
    return [rolling[uid] for uid in sorted(outdated)]


def counts(daemon_set: DaemonSet, node: Node) -> bool:
    """Whether the DaemonSet wants a pod on the sleeping Node, where it would use up `maxUnavailable`."""
    spec, labels = daemon_set.spec.template.spec, {**node.labels, NODE_NAME: node.name}
    wishes = parse_pod(Pod(metadata=daemon_set.metadata, spec=spec))
    # The DaemonSet controller adds tolerations of its own for these.
    taints = [each for each in node.spec.taints if not each.key.startswith("node.kubernetes.io/")]
    return (
        selects(wishes.node_selector, labels)
        and any(selects(term, labels) for term in wishes.node_terms)
        and all(map(spec.tolerates, (UNREACHABLE,) if node.adopted else (DISRUPTED, OUT_OF_SERVICE)))
        and all(each.effect == "PreferNoSchedule" or spec.tolerates(each) for each in taints)
    )


def _rollout_name(daemon_set: DaemonSet) -> str:
    return f"DaemonSet/{daemon_set.key}@{daemon_set.annotations.get(_GENERATION, '')}"


def renewal(host: SSHHost, now: datetime) -> str | None:
    """The errand that lets a kubelet renew its certificate. With an expired one it could not return."""
    due = host.status.certificate_due_time
    return f"Certificate/{host.name}@{due:%Y%m%d%H%M}" if due and due <= now else None


def is_called_back(node: Node, pods: Iterable[Pod], node_class: SSHNodeClass | None) -> bool:
    """Whether someone has uncordoned a sleeping adopted worker, or bound a pod to it by name."""
    return node.adopted and node.dormant and (not node.spec.unschedulable or has_workload(pods, node_class))


def open_errands(snapshot: Snapshot) -> set[str]:
    """The unfinished errands. A rollout counts until every pod is available, or it would stall again."""
    unfinished = (
        each
        for each in snapshot.daemon_sets
        if is_rolling(each) or each.status.number_available < each.status.desired_number_scheduled
    )
    volumes = filter(awaits_deletion, snapshot.volumes)
    renewals = filter(None, (renewal(host, snapshot.now) for host in snapshot.hosts))
    return {
        *map(_rollout_name, unfinished),
        *(f"PersistentVolume/{each.name}" for each in volumes),
        *renewals,
    }


def errand_launches(
    snapshot: Snapshot, called_back: Collection[str] = ()
) -> Iterator[tuple[Launch, list[str]]]:
    """The hosts to bring back, within the limits, each with the names of its errands.

    A Node with a Longhorn replica comes back to stay, with no errand: its volume's pod may run anywhere, so
    no pending pod would ever ask for it. A static pool takes it back only when it is short. So do the Nodes
    in `called_back`.
    """
    rolling = rollouts(snapshot)
    anchors = Anchors(snapshot.nodes, filter(awaits_deletion, snapshot.volumes), (), snapshot.replicas)
    renewals = {host.name: errand for host in snapshot.hosts if (errand := renewal(host, snapshot.now))}
    due, needed = {}, set(called_back)
    # An adopted worker's kubelet starts at boot, and only a claim then keeps it up for the errand.
    for sleeper in (each for each in snapshot.nodes if each.dormant or (each.kept and each.adopted)):
        errands = {_rollout_name(each) for each in rolling if counts(each, sleeper)}
        errands |= {renewals[sleeper.name]} if sleeper.name in renewals else set()
        errands |= {f"PersistentVolume/{each.name}" for each in anchors.volumes_on(sleeper)}
        if errands := errands - set(sleeper.annotations.get(names.ERRANDS_GIVEN_UP, "").split(",")):
            due[sleeper.name] = sorted(errands)
        if anchors.replica_on(sleeper):
            needed.add(sleeper.name)
    if not (due or needed):
        return
    dynamic = {each.name for each in snapshot.pools if each.spec.replicas is None}
    pools = [each.but(spec=each.spec.but(replicas=None)) for each in snapshot.pools]
    launchable_hosts = Cluster(replace(snapshot, pools=pools, pods=())).launchable_hosts
    balances = dict(launchable_hosts.balances)
    # Try the Node's last pool first, so that it keeps its labels and taints.
    for node in sorted(
        launchable_hosts.nodes, key=lambda at: not at.kept or at.kept.labels.get(names.NODE_POOL) != at.pool
    ):
        name = node.kept.name if node.kept else ""
        stays = name in needed and node.pool in dynamic
        if node.offer and (stays or name in due) and affordable(node.charges, balances):
            balances |= {account: balances[account] - charge for account, charge in node.charges.items()}
            errands_of_node = due.pop(name, [])
            needed.discard(name)
            yield Launch(node.offer, [], node.wake, {}), [] if stays else errands_of_node
