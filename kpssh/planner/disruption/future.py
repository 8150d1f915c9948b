"""The cluster as it will be once some claims have begun to drain."""

from collections.abc import Set
from dataclasses import replace

from kpssh.api.host import HostState, SSHHost
from kpssh.planner.plan import plan
from kpssh.planner.state.snapshot import Snapshot


def freed(host: SSHHost) -> SSHHost:
    free = host.status.but(state=HostState.AVAILABLE, claim_ref=None, membership=None, maintenance=None)
    return host.but(status=free)


def draining(snapshot: Snapshot, going: Set[str]) -> Snapshot:
    claims = [
        each.but(metadata=each.metadata.but(deletion_timestamp=snapshot.now)) if each.name in going else each
        for each in snapshot.claims
    ]
    return replace(snapshot, claims=claims)


def stranded(snapshot: Snapshot) -> set[str]:
    """The keys of the pods that have no room unless a further host joins."""
    taken = {claim.host_name for claim in snapshot.claims}
    hosts = [host for host in snapshot.hosts if host.status.claim_ref or host.name in taken]
    return {each.pod.key for each in plan(replace(snapshot, hosts=hosts)).unschedulable}
