"""No node is drained for a new profile or new vars until they have been checked.

Its own host must have run `fetch`. And `install` must have succeeded somewhere, if any host is free to try.
"""

from kpssh.api.host import SSHHost
from kpssh.api.maintenance import INSTALL_FAILED
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.planner.disruption.candidates import Candidate
from kpssh.planner.disruption.drift import is_upgrade
from kpssh.planner.maintenance.eligibility import Eligibility, order
from kpssh.planner.state.snapshot import Snapshot


def trial_host(snapshot: Snapshot, node_class: SSHNodeClass) -> SSHHost | None:
    """The host that has yet to show that `install` works: one where it failed or runs, or else a free one."""
    if (profile := snapshot.profile_of(node_class)) is None or not profile.script("install"):
        return None
    hosts = list(filter(node_class.selects, snapshot.hosts))
    if any(profile.is_installed(host, node_class) for host in hosts):
        return None
    for host in hosts:
        failure = host.maintenance_failure
        has_failed = failure and failure.reason == INSTALL_FAILED and not host.holds.blocker
        if has_failed or (host.turn and host.turn.trial):
            return host
    eligibility = Eligibility(snapshot)
    free = (each for each in hosts if not (each.status.claim_ref or each.turn or each.maintenance_failure))
    return min((each for each in free if not eligibility.obstacle(each)), key=order, default=None)


def why_unchecked(snapshot: Snapshot, candidate: Candidate) -> str | None:
    node_class, host = candidate.node_class, candidate.host
    profile = snapshot.profile_of(node_class) if node_class else None
    if not (node_class and profile and host and is_upgrade(candidate.claim, node_class, profile)):
        return None
    check = host.status.membership.upgrade if host.status.membership else None
    if check is None or check.edition != profile.edition(node_class):
        return "its host has yet to fetch and check the upgrade"
    if check.failure:
        return f"the upgrade has failed its check: {check.failure.message}"
    if (trial := trial_host(snapshot, node_class)) is None:
        return None
    if failure := trial.maintenance_failure:
        return f"the upgrade could not be installed on host {trial.name}: {failure.message}"
    return f"the upgrade is tried on host {trial.name} first"
