"""The faults that people are told of, and the words for them. Pure."""

from collections.abc import Mapping, Sequence

from kpssh.api.attribution import nodes_by_claim
from kpssh.api.conditions import READY
from kpssh.api.karpenter import INITIALIZED
from kpssh.fleet.history.states import HostPhase, phase_of, trouble_of
from kpssh.planner.state.snapshot import Snapshot
from kpssh.provider.reporting.causes import shortened

TOO_LONG = 900
_MOST_LINES, _LONGEST_LINE = 20, 400
_ATTEMPTS = (HostPhase.JOINING, HostPhase.LEAVING, HostPhase.WAKING, HostPhase.HALTING)


def faults_in(snapshot: Snapshot, waiting: Mapping[str, tuple[str, float]]) -> dict[str, str | None]:
    """The text of each fault, by subject. `waiting` has each pool's overdue pod.

    None means that there is nothing new to tell, and that an earlier fault has not ended either.
    """
    found: dict[str, str | None] = {}
    for device in snapshot.power_devices:
        if (ready := device.status.condition(READY)) and ready.status == "False":
            found[f"PowerDevice {device.name}"] = ready.message
    claims = {claim.uid: claim for claim in snapshot.claims}
    nodes = nodes_by_claim(snapshot.claims, snapshot.nodes)
    for host in snapshot.hosts:
        claim = claims.get(host.status.claim_ref.uid) if host.status.claim_ref else None
        if trouble := trouble_of(host, snapshot.now, claim, nodes.get(claim.name) if claim else None):
            spec, power = host.spec.power, host.status.power
            is_its_devices = spec and f"PowerDevice {spec.device_ref.name}" in found
            found[f"Host {host.name}"] = (
                None if is_its_devices and power and power.reason == trouble.reason else str(trouble)
            )
        elif phase_of(host, snapshot.now) in _ATTEMPTS or (claim and not claim.status.holds(INITIALIZED)):
            found[f"Host {host.name}"] = None
    for pool, (pod, seconds) in waiting.items():
        cause = f"pod {pod} has waited {seconds // 60:.0f} minutes for a host"
        found[f"NodePool {pool}"] = f"{cause}; see `kpssh why pod/{pod}`"
    return found


def ending(subject: str, snapshot: Snapshot) -> str:
    kind, _, name = subject.partition(" ")
    if kind == "NodePool":
        return "no pod is overdue any more"
    exists = any(each.name == name for each in (snapshot.hosts if kind == "Host" else snapshot.power_devices))
    return "it is no longer faulty" if exists else "it has been removed"


def message(
    namespace: str, begun: Mapping[str, str], ended: Mapping[str, str], zombies: Sequence[str]
) -> tuple[str, str]:
    """A title and a body."""
    lines = [f"{subject}: {text}" for subject, text in (*sorted(begun.items()), *sorted(ended.items()))]
    lines += [
        f"Host {name}: it was in the cluster with no claim, and has been made to leave" for name in zombies
    ]
    counts = (
        (len(begun), "fault", "began"),
        (len(ended), "fault", "ended"),
        (len(zombies), "zombie", "ended"),
    )
    title = ", ".join(f"{count} {noun}{'s' * (count > 1)} {what}" for count, noun, what in counts if count)
    shown = [shortened(" ".join(line.split()), _LONGEST_LINE) for line in lines[:_MOST_LINES]]
    more = [f"and {len(lines) - _MOST_LINES} more; see `kpssh status`"] if len(lines) > _MOST_LINES else []
    return f"kpssh in {namespace}: {title}", "\n".join([*shown, *more])
