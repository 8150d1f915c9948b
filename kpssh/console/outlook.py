"""What will happen next to workers that have just been adopted, and when."""

from collections.abc import Sequence

from kpssh.api import holds
from kpssh.api.host import SSHHost
from kpssh.api.values.duration import NEVER
from kpssh.console.setup import CONSOLIDATE_AFTER
from kpssh.console.snapshot import Console
from kpssh.fleet.runtime.manager import Manager
from kpssh.planner.assessment import Assessment, Verdict
from kpssh.provider.adoption.claiming import pool_of


def _then(host: SSHHost) -> str:
    if (power := host.spec.power) is None:
        return "It stays powered, because it has no outlet (--device)"
    if power.policy == "OnDemand":
        how = "suspends" if power.sleep == "suspend" else "halts, and its outlet is switched off"
        return f"After another {power.idle_after} it {how}"
    if power.policy == "Scheduled":
        return "Outside its windows it is drained and switched off in any case"
    return f"It stays powered until `kpssh host sleep {host.name}` (see --policy)"


def _line(host: SSHHost, found: Assessment, after: str) -> str:
    if host.holds.of(holds.DRAIN):
        first = "it is not taken over until `kpssh drain --undo`"
    elif after == NEVER:
        first = "it stays in the cluster, because its NodePool has consolidateAfter: Never"
    elif found.verdict is Verdict.NOW:
        first = (
            f"it is drained once no pod has come or left for {after}, and a pod that needs it brings it back"
        )
    else:
        first = f"it stays for now, because {found.reason}. It is drained once that has changed"
    return f"{host.name}: {first}. {_then(host)}."


async def outlook(manager: Manager, workers: Sequence[tuple[SSHHost, Assessment]]) -> list[str]:
    console = Console(manager)
    with manager.caches.leases.on_change(console.observe):
        await console.settle()
    if ("provider", "") in console.running():
        lines = ["kpssh takes the workers over in a few seconds. No pod restarts. Then:"]
    else:
        lines = ["Nothing happens until kpssh runs: start `kpssh run` on a machine that stays on. Then:"]
    for host, found in workers:
        pooled = pool_of(manager.caches, host)
        after = pooled[0].spec.disruption.consolidate_after if pooled else CONSOLIDATE_AFTER
        lines.append(f"  {_line(host, found, after)}")
    return [*lines, "`kpssh status` shows them, and `kpssh host release HOST` gives one back."]
