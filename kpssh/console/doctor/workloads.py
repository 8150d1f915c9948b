"""The checks of what pods use, and of the Nodes that are kept for their data. Pure."""

import json
import shlex
from collections.abc import Iterator

from kpssh.api import holds, names
from kpssh.api.transitions import is_claimable
from kpssh.console.doctor.findings import Finding, warning
from kpssh.console.words import some
from kpssh.planner.disruption.moving import requests_nothing
from kpssh.planner.errands import counts, errand_launches, renewal, rollouts
from kpssh.planner.state.anchors import kept_nodes
from kpssh.planner.state.launchable_hosts import can_wake
from kpssh.planner.state.pending import movable
from kpssh.planner.state.snapshot import Snapshot

_ASSUMED = shlex.quote(json.dumps({"spec": {"assumedRequests": {"cpu": "100m", "memory": "256Mi"}}}))


def real_use(snapshot: Snapshot) -> Iterator[Finding]:
    if not (trouble := snapshot.usage.trouble):
        return
    for node_class in snapshot.classes:
        name = node_class.name
        if node_class.spec.relieve_above:
            yield warning(
                f"relieveAbove of SSHNodeClass {name} does nothing: {trouble}", "install metrics-server"
            )
        nodes = {
            claim.status.node_name for claim in snapshot.claims if claim.ours and claim.class_name == name
        }
        residents = movable(snapshot, (pod for pod in snapshot.pods if pod.spec.node_name in nodes), name)
        unknown = [pod.key for pod in residents if requests_nothing(pod)]
        if unknown and not node_class.spec.assumed_requests:
            yield warning(
                f"pods that request nothing ({some(unknown)}) keep their hosts: {trouble}",
                "install metrics-server, or set assumedRequests to what such a pod should count for: "
                f"kubectl patch sshnodeclass {name} --type merge -p {_ASSUMED}",
            )


def kept(snapshot: Snapshot) -> Iterator[Finding]:
    hosts = {host.key for host in snapshot.hosts}
    for key, node in sorted(kept_nodes(snapshot.nodes).items()):
        if key not in hosts and node.adopted:
            yield warning(
                f"Node {node.name} was adopted, but its SSHHost {key} is gone",
                f"switch its machine on, and run `kubectl uncordon {node.name}`",
            )
        elif key not in hosts:
            yield warning(
                f"Node {node.name} is kept for its data, but its SSHHost {key} is gone",
                f"add the host again, or give the data up with `kubectl delete node {node.name}`",
            )
    names_of_nodes = {node.name for node in snapshot.nodes}
    for host in (each for each in snapshot.hosts if each.adopted and not each.status.claim_ref):
        fix = f"run `kpssh host wake {host.name}`, and `kpssh host auto {host.name}` afterwards"
        if host.name not in names_of_nodes and host.holds.of(holds.POWER):
            yield warning(f"the Node of the sleeping worker {host.name} was deleted, so no pod wakes it", fix)
        elif renewal(host, snapshot.now) and not (
            can_wake(host, snapshot.now) or is_claimable(host, snapshot.now)
        ):
            yield warning(f"the kubelet of {host.name} must run soon, or its certificate expires", fix)
    for daemon_set in rollouts(snapshot):
        counted = [node for node in snapshot.nodes if node.dormant and counts(daemon_set, node)]
        coming = {claim.host_name for claim in snapshot.claims} | {
            launch.offer.host.name for launch, _ in errand_launches(snapshot)
        }
        if stuck := [node.name for node in counted if node.annotations.get(names.HOST) not in coming]:
            yield warning(
                f"the rollout of DaemonSet {daemon_set.key} may stall: kept Node {some(stuck)} is not woken",
                f"see `kpssh why node/{stuck[0]}`, or raise the DaemonSet's maxUnavailable",
            )
