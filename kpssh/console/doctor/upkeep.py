"""The checks of maintenance and of versions, for sleeping hosts too."""

import re
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator

from kpssh.api.attribution import named_host
from kpssh.api.host import SSHHost
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.values.duration import rfc3339
from kpssh.console.doctor.findings import Finding, Level, error, from_message, warning
from kpssh.console.words import natural, some
from kpssh.fleet.history.states import upkeep_trouble
from kpssh.fleet.phases import why_cannot_run
from kpssh.kube.client import Kube
from kpssh.planner.maintenance.windows import next_opening, overdue_since, schedule_fault
from kpssh.planner.state.snapshot import Snapshot

# How many minor versions a kubelet may be behind the API server.
_MOST_BEHIND = 3
_VERSION_VARS = ("k8sMinor", "k3sVersion", "k8sVersion")


def _hosts_of(node_class: SSHNodeClass, snapshot: Snapshot) -> list[SSHHost]:
    return sorted(filter(node_class.selects, snapshot.hosts), key=lambda each: natural(each.name))


def maintenance(snapshot: Snapshot) -> Iterator[Finding]:
    for host in snapshot.hosts:
        if trouble := upkeep_trouble(host):
            yield error(f"host {host.name}: {trouble.cause}", trouble.fix)
    for node_class in snapshot.classes:
        if fault := schedule_fault(node_class, snapshot.now):
            yield error(
                f"SSHNodeClass {node_class.name}: {fault}", f"kubectl edit sshnodeclass {node_class.name}"
            )
        elif profile := snapshot.profile_of(node_class):
            skipped, late = defaultdict(list), []
            for host in _hosts_of(node_class, snapshot):
                if node_class.spec.maintenance and (why := why_cannot_run(host, profile, "maintain")):
                    skipped["maintenance skips", why].append(host.name)
                elif profile.script("fetch") and (why := why_cannot_run(host, profile, "fetch")):
                    skipped["an upgrade is not fetched ahead on", why].append(host.name)
                elif overdue_since(host, node_class, snapshot.now) and not host.maintenance_failure:
                    late.append(host.name)
            for (what, why), hosts in skipped.items():
                yield from_message(f"{what} {some(hosts)}", why, "", Level.WARNING)
            if late:
                fix = f"`kpssh host maintain {late[0]}` tries now, and says what it waits for"
                yield warning(f"{some(late)} missed a maintenance window", fix)


def _minor(version: str | None) -> int | None:
    return int(found[1]) if (found := re.match(r"v?1\.(\d{1,3})\b", version or "")) else None


def skew(snapshot: Snapshot, server: str) -> Iterator[Finding]:
    """For a host with no Node, it checks the version that was last reported, or else its class's."""
    on_nodes = {named_host(node): node.status.node_info.kubelet_version for node in snapshot.nodes}
    for node_class in snapshot.classes:
        profile, variables = snapshot.profile_of(node_class), node_class.spec.vars
        named = next(filter(None, map(variables.get, _VERSION_VARS)), None)
        by_minor, outdated = defaultdict(list), []
        for host in _hosts_of(node_class, snapshot):
            version = on_nodes.get(host.key) or host.status.kubelet_version
            if profile and profile.script("install") and not host.status.claim_ref:
                if not profile.is_installed(host, node_class):
                    outdated += [host.name] if host.status.installed_profile else []
                    version = named
                else:
                    version = host.status.kubelet_version or named or version
            if (minor := _minor(version)) is not None:
                by_minor[minor].append(host.name)
        for minor, hosts in sorted(by_minor.items()):
            yield from _skew_of(node_class, hosts, minor, server)
        if outdated:
            opening = next_opening(node_class, snapshot.now)
            until = f"until their window at {rfc3339(opening)}" if opening else "with no maintenance window"
            yield warning(
                f"the install of SSHNodeClass {node_class.name} on {some(outdated)} is outdated or "
                f"unfinished, so {until} a pod that needs such a host waits for `install` too",
                f"kpssh host maintain {' '.join(outdated[:5])}",
            )


def _skew_of(node_class: SSHNodeClass, hosts: list[str], minor: int, server: str) -> Iterator[Finding]:
    if not (behind := (_minor(server) or minor) - minor):
        return
    relation = "older" if behind > 0 else "newer"
    found = f"kubelet 1.{minor} of {some(hosts)} is {relation} than the API server, {server}"
    fix = f"set the version in the vars of SSHNodeClass {node_class.name}, which rolls its nodes"
    if node_class.adopts:
        fix = f"upgrade them as your distribution says; `kpssh host wake --for 1h {hosts[0]}` keeps one up"
    yield warning(found, fix) if 0 < behind <= _MOST_BEHIND else error(f"{found}, which is unsupported", fix)


async def versions(kube: Kube, snapshot: Snapshot) -> AsyncIterator[Finding]:
    for finding in skew(snapshot, (await kube.request("GET", "/version"))["gitVersion"]):
        yield finding
