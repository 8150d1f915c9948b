"""The faults that people are told of, and the words for them. Pure."""

from collections.abc import Mapping, Sequence

from kpssh.api.attribution import nodes_by_claim
from kpssh.api.conditions import READY
from kpssh.fleet.history.states import trouble_of
from kpssh.planner.state.snapshot import Snapshot

TOO_LONG = 900
_MOST_LINES, _LONGEST_LINE = 20, 400


def faults_in(snapshot: Snapshot, waiting: Mapping[str, tuple[str, float]]) -> dict[str, str | None]:
    """By subject. None is a fault that its device's stands for. `waiting` has each pool's overdue pod."""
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
    for pool, (pod, seconds) in waiting.items():
        cause = f"pod {pod} has waited {seconds // 60:.0f} minutes for a host"
        found[f"NodePool {pool}"] = f"{cause}; see `kpssh why pod/{pod}`"
    return found


def message(
    namespace: str, begun: Mapping[str, str], ended: Sequence[str], zombies: Sequence[str]
) -> tuple[str, str]:
    """A title and a body."""
    lines = [f"{subject}: {text}" for subject, text in sorted(begun.items())]
    lines += [f"{subject}: its fault has ended" for subject in sorted(ended)]
    lines += [
        f"Host {name}: it was in the cluster with no claim, and has been made to leave" for name in zombies
    ]
    counts = (
        (len(begun), "fault", "began"),
        (len(ended), "fault", "ended"),
        (len(zombies), "zombie", "ended"),
    )
    title = ", ".join(f"{count} {noun}{'s' * (count > 1)} {what}" for count, noun, what in counts if count)
    shown = [_shortened(" ".join(line.split())) for line in lines[:_MOST_LINES]]
    more = [f"and {len(lines) - _MOST_LINES} more; see `kpssh status`"] if len(lines) > _MOST_LINES else []
    return f"kpssh in {namespace}: {title}", "\n".join([*shown, *more])


def _shortened(line: str) -> str:
    half = _LONGEST_LINE // 2
    return line if len(line) <= _LONGEST_LINE else f"{line[:half]} … {line[-half:]}"
