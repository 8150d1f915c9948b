"""Which registered host each draft means, so that a change never makes a second SSHHost. Pure."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from kpssh.api.host import SSHHost
from kpssh.console.entry import Draft, place_of, refuse
from kpssh.console.words import some


def _agrees(draft: Draft, host: SSHHost) -> bool:
    """Whether the host has the draft's segment, port and bastion, as far as the draft gives them."""
    given, spec = draft.host, host.spec
    return (
        given.segment in ("", host.segment)
        and draft.manifest["spec"].get("port", spec.port) == spec.port
        and (not given.spec.jump or given.spec.jump.address == (spec.jump and spec.jump.address))
    )


def _as(draft: Draft, host: SSHHost) -> Draft:
    metadata = {**draft.manifest["metadata"], "name": host.name}
    spec = {**draft.manifest["spec"], "address": host.spec.address}
    return replace(draft, manifest={**draft.manifest, "metadata": metadata, "spec": spec}, host=host)


def matched(drafts: Sequence[Draft], registered: Collection[SSHHost]) -> list[Draft]:
    """Matches drafts to registered hosts. A registered host keeps its name, unless the user gave one."""
    by_name = {host.name: host for host in registered}
    by_place = {place_of(host): host for host in registered}
    # In a list with both `a` and `a:2222`, the bare `a` must not match the host on port 2222.
    spelled_out = {place_of(each.host) for each in drafts}
    by_address = defaultdict(list)
    for host in registered:
        if place_of(host) not in spelled_out:
            by_address[host.spec.address].append(host)

    def meant(draft: Draft) -> list[SSHHost]:
        if exact := by_place.get(place_of(draft.host)):
            return [exact]
        address = draft.host.spec.address
        like = [host for host in by_address[address] if _agrees(draft, host)]
        called = by_name.get(address) if draft.amends else None
        return [called] if called and (called.spec.address != address or called in like) else like

    faults = []
    found: dict[str, Draft] = {}
    for each in drafts:
        if (written := each.as_written) and (written.host.name in by_name or meant(written)):
            each = written
        hosts = [] if each.named else meant(each)
        if len(hosts) > 1:
            faults.append(
                f"{each.where}: {some(host.name for host in hosts)} have that address; "
                "give the name of one, or its segment, port or jump"
            )
            continue
        each = _as(each, hosts[0]) if hosts else each
        if (first := found.setdefault(each.host.name, each)) is not each:
            faults.append(f"{each.where}: {first.where} means host {each.host.name} too; keep one")
    refuse(faults)
    return list(found.values())
