"""`kpssh doctor`: runs every check, and changes nothing."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass

from kpssh.api import names
from kpssh.api.core import Lease
from kpssh.api.errors import KpsshError
from kpssh.api.host import SSHHost
from kpssh.api.values.duration import utcnow
from kpssh.console.doctor import joining, resources, upkeep, workloads
from kpssh.console.doctor.findings import Finding, Level, error, from_message, warning
from kpssh.console.snapshot import Console, FleetSnapshot, open_console
from kpssh.console.words import some
from kpssh.fleet.access import Access
from kpssh.fleet.installations import by_seniority, rival
from kpssh.fleet.runtime.settings import Settings
from kpssh.kube.client import connect
from kpssh.kube.errors import ApiError
from kpssh.probe.verdict import from_observation

_AT_ONCE = 64

Findings = AsyncIterator[Finding] | Iterable[Finding]


@dataclass(frozen=True)
class Check:
    name: str
    findings: list[Finding]

    @property
    def level(self) -> Level | None:
        return next((level for level in Level if any(each.level == level for each in self.findings)), None)


def _not_checked(cause: object) -> Finding:
    return warning(f"not checked: {cause}", "run this as a user with that right")


async def _run(name: str, findings: Findings) -> Check:
    """Runs a check. If the user lacks the rights for it, the result is a warning and not a pass."""
    try:
        return Check(
            name, list(findings) if isinstance(findings, Iterable) else [each async for each in findings]
        )
    except ApiError as failure:
        if failure.status != 403:
            raise
        return Check(name, [_not_checked(failure)])


async def _hosts(console: Console, fleet: FleetSnapshot) -> AsyncIterator[Finding]:
    """Checks the hosts. If a segment has no probe process its status is stale, so probe from here."""
    caches, slots = console.manager.caches, asyncio.Semaphore(_AT_ONCE)

    async def probed(access: Access, host: SSHHost) -> SSHHost:
        async with slots:
            seen = await access.observe(host)
        access.connections.forget(host.name)
        nodes = caches.nodes_like(host, seen.facts.boot_id if seen.facts else None)
        return host.but(
            status=from_observation(host, seen, caches.judge(host, seen), nodes, fleet.snapshot.now)
        )

    hosts = {host.name: host for host in fleet.snapshot.hosts}
    if unwatched := [h for h in hosts.values() if ("probe", h.segment) not in fleet.running and not h.parked]:
        await caches.sync(caches.secrets)
        async with console.manager.access() as access:
            hosts |= {
                each.name: each for each in await asyncio.gather(*(probed(access, h) for h in unwatched))
            }
    for finding in resources.hosts(hosts.values(), fleet.snapshot):
        yield finding


async def _installations(console: Console) -> AsyncIterator[Finding]:
    manager, now = console.manager, utcnow()
    leases = by_seniority(await manager.kube.list(Lease, labels=f"{names.ROLE}=provider"), now)
    for lease in leases:
        if why := rival(lease.key, leases, manager.caches.claims_by_namespace.keys(), now):
            yield from_message(f"kpssh in namespace {lease.namespace}", why, "")


def _objects(console: Console) -> Iterator[Finding]:
    for each in list(console.manager.caches.invalid.values()):
        yield error(each, "correct it; until then kpssh ignores it")
    if console.forbidden:
        yield _not_checked(f"you may not list {some(name.replace('_', ' ') for name in console.forbidden)}")


def _checks(console: Console) -> dict[str, tuple[Findings, str]]:
    """Each check, with the lists that it reads. A forbidden list looks empty, so it skips the check."""
    fleet, manager = console.fleet_snapshot(), console.manager
    snapshot = fleet.snapshot
    return {
        "Processes": (resources.processes(fleet), "hosts leases"),
        "Installations": (_installations(console), "claims"),
        "API server": (resources.refusals(fleet), ""),
        "Objects": (_objects(console), ""),
        "Pools and classes": (resources.pools(snapshot), "pools classes profiles hosts"),
        "Bootstrap RBAC": (joining.bootstrap_rbac(manager.kube, snapshot), "classes profiles"),
        "Certificate requests": (joining.certificate_requests(manager.kube, snapshot), "claims"),
        "Endpoint and CA": (joining.endpoints(manager, snapshot), "classes hosts"),
        "Cluster DNS": (joining.dns(manager.kube, snapshot), "classes profiles"),
        "Distribution": (joining.distribution(manager.kube, snapshot), "classes"),
        "Signed profiles": (joining.signed_profiles(manager, snapshot), "classes profiles hosts"),
        "Secrets": (joining.secrets(manager, snapshot), "hosts classes power_devices"),
        "Hosts": (_hosts(console, fleet), "hosts leases nodes"),
        "Outlets": (resources.outlets(snapshot), "hosts power_devices"),
        "Maintenance": (upkeep.maintenance(snapshot), "hosts classes profiles"),
        "Versions": (upkeep.versions(manager.kube, snapshot), "hosts classes profiles nodes"),
        "Other providers": (resources.overlaps(snapshot), "pools"),
        "Expiry": (resources.expiry(snapshot), "pools"),
        "Real use": (workloads.real_use(snapshot), "pods claims classes"),
        "Kept Nodes": (workloads.kept(snapshot), "nodes hosts claims pods daemon_sets"),
        "kpssh and CoreDNS": (resources.essentials(snapshot), "pods hosts pools classes"),
    }


async def examine(settings: Settings) -> AsyncIterator[Check]:
    async with connect(settings.kubeconfig, settings.kube_context) as kube:
        yield (first := await _run("CRDs", joining.definitions(kube)))
    try:
        async with open_console(settings, partial=True, measured=True) as console:
            for name, (findings, lists) in _checks(console).items():
                refusal = next(filter(None, map(console.forbidden.get, lists.split())), None)
                yield await _run(name, [_not_checked(refusal)] if refusal else findings)
    except KpsshError:
        if first.level != Level.ERROR:
            raise
        yield Check(
            "The rest", [warning("not checked, for want of the CRDs", "install them, and run this again")]
        )
