"""Keeps what `leave` needs for as long as any host is in the cluster, whatever is deleted first.

A finalizer holds each member's key, profile and power device. It holds the leaders' Leases too, because none
can be created in a namespace that is being deleted.
"""

from collections.abc import Iterable
from typing import Any

from kpssh.api import attribution, names
from kpssh.api.base import Resource
from kpssh.api.core import Lease
from kpssh.api.host import SSHHost
from kpssh.api.power import PowerDevice
from kpssh.fleet.runtime.caches import Caches
from kpssh.kube.client import Kube
from kpssh.kube.informer import Informer
from kpssh.kube.writes import add_finalizer, remove_finalizer


def needs(host: SSHHost | None) -> set[tuple[str, str]]:
    """The kind and name of each object that the host needs in order to leave, or to be released."""
    is_member = host and (host.status.claim_ref or host.status.membership)
    if not (host and (is_member or names.RELEASE in host.metadata.finalizers)):
        return set()
    found = {("Secret", name) for name in host.secret_names}
    if host.adopted or is_member:
        found.add(
            ("SSHJoinProfile", names.EXISTING if host.adopted else attribution.membership_of(host).profile)
        )
    return found | ({(PowerDevice.KIND, host.spec.power.device_ref.name)} if host.spec.power else set())


def protectable(caches: Caches) -> tuple[Informer[Any], ...]:
    return caches.secrets, caches.profiles, caches.devices, caches.leases


async def protect(kube: Kube, caches: Caches, hosts: Iterable[SSHHost]) -> list[Resource]:
    """Adds and removes the finalizer. Returns the deleted objects that it still holds."""
    needed = {each for host in hosts for each in needs(host)}
    for device in caches.devices:
        if (device.KIND, device.name) in needed and device.spec.secret_ref:
            needed.add(("Secret", device.spec.secret_ref.name))
    if needed:
        leaders = (each for each in caches.leases if each.labels[names.ROLE] not in ("probe", "pause"))
        needed |= {(Lease.KIND, each.name) for each in leaders}
    # Profiles belong to the whole cluster, so each installation has a finalizer of its own.
    finalizer, held = names.in_use(caches.namespace), []
    for obj in (obj for cache in protectable(caches) for obj in cache):
        if (obj.KIND, obj.name) not in needed:
            await remove_finalizer(kube, obj, finalizer)
        elif (obj := await add_finalizer(kube, obj, finalizer)).deleting and obj.KIND != Lease.KIND:
            held.append(obj)
    return held
