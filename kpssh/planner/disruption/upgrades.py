"""No node is drained for a new profile or new vars until they have been checked.

Its own host must have run `fetch`. And `install` must have succeeded somewhere, if any host is free to try.
"""

import itertools

from kpssh.api.host import SSHHost
from kpssh.api.maintenance import INSTALL_FAILED, NOT_STARTED
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.power import PowerState
from kpssh.api.transitions import awaits_probe
from kpssh.planner.disruption.candidates import Candidate
from kpssh.planner.disruption.drift import is_upgrade
from kpssh.planner.maintenance.eligibility import Eligibility, held_down, order
from kpssh.planner.state.snapshot import Snapshot


def trial_host(snapshot: Snapshot, node_class: SSHNodeClass) -> SSHHost | None:
    """The host that has yet to show that `install` works. None if that is known, or no host could try.

    It prefers a host whose trial is running or has failed, then a free host, then one that may soon be free.
    """
    if (profile := snapshot.profile_of(node_class)) is None or not profile.script("install"):
        return None
    hosts = sorted(filter(node_class.selects, snapshot.hosts), key=order)
    if any(profile.is_installed(host, node_class) for host in hosts):
        return None
    eligibility, edition = Eligibility(snapshot), profile.edition(node_class)
    spares = [each for each in hosts if not (each.status.claim_ref or held_down(each))]

    def has_failed(host: SSHHost, reason: str) -> bool:
        failure = host.maintenance_failure
        return failure is not None and (failure.reason, failure.edition) == (reason, edition)

    found = itertools.chain(
        (each for each in spares if has_failed(each, INSTALL_FAILED) or (each.turn and each.turn.trial)),
        (
            each
            for each in spares
            if not (each.turn or each.maintenance_failure or eligibility.obstacle(each))
        ),
        (each for each in spares if each.turn or _is_switching(each) or has_failed(each, NOT_STARTED)),
    )
    return next(found, None)


def _is_switching(host: SSHHost) -> bool:
    power = host.status.power.state if host.spec.power and host.status.power else None
    return power in (PowerState.PARKING, PowerState.HALTING, PowerState.BOOTING) or awaits_probe(host)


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
    if (failure := trial.maintenance_failure) and not trial.turn:
        skip = f"`kpssh host park {trial.name}` goes on without that host"
        return f"the upgrade could not be installed on host {trial.name} ({skip}): {failure.message}"
    return f"the upgrade is tried on host {trial.name} first"
