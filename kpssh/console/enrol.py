"""Registering hosts. All are checked, against the cluster and the machines, before any is written."""

import asyncio
import re
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass, field, replace

from kpssh.api import names
from kpssh.api.base import Json
from kpssh.api.conditions import READY
from kpssh.api.errors import KpsshError
from kpssh.api.host import ADOPTION_PENDING, SSHHost
from kpssh.api.power import PowerState
from kpssh.api.values.duration import utcnow
from kpssh.console import keys
from kpssh.console.cabling import Cabling, WrongCabling
from kpssh.console.entry import Draft, complete, lacks_outlet, place_of, refuse, shortfall, with_outlet
from kpssh.console.matching import matched
from kpssh.console.setup import public_key_of
from kpssh.console.view import size
from kpssh.console.words import Say
from kpssh.console.writes import as_it_will_be, ensure, patched
from kpssh.fleet.access import Access, SecretNotFound
from kpssh.fleet.kubelets import AdoptionRefused, adoption_verdict
from kpssh.fleet.runtime.manager import Manager
from kpssh.kube.writes import update_status
from kpssh.power.outlets import Fault, Plug
from kpssh.power.wiring import wire
from kpssh.probe.verdict import from_probe
from kpssh.ssh import AuthFailed, Facts, SSHError, SudoFailed

AT_ONCE = 32


@dataclass
class _Candidate:
    draft: Draft
    host: SSHHost
    """The host as it will be after the write."""
    new: bool
    facts: Facts | None = None
    error: SSHError | None = None
    notes: list[str] = field(default_factory=list)


def _candidate(draft: Draft, existing: SSHHost | None) -> _Candidate:
    whole = patched(existing.dump(), draft.manifest) if existing else complete(draft.manifest)
    assert isinstance(whole, dict)
    if lacks_outlet(whole):
        whole = {**whole, "spec": {**whole["spec"], "power": None}}
    host = SSHHost.model_validate(whole)
    if draft.fingerprint:
        host = host.but(status=host.status.but(host_key_fingerprint=draft.fingerprint))
    return _Candidate(draft, host, new=existing is None)


def _manifest(draft: Draft, existing: SSHHost | None) -> Json:
    return as_it_will_be(complete(draft.manifest), existing.dump() if existing else None, draft.manifest)


def _plain(name: str) -> str:
    """Keeps a dash between digits, so that rack-1-12 differs from rack-11-2."""
    return re.sub(r"(?<![0-9])[-_]|[-_](?![0-9])", "", name.lower())


def _batches(candidates: list[_Candidate]) -> list[list[_Candidate]]:
    return [candidates[at : at + AT_ONCE] for at in range(0, len(candidates), AT_ONCE)]


class Enrolment:
    def __init__(
        self, manager: Manager, say: Say, progress: Say, sudo_password: Callable[[str], str] = lambda _: ""
    ) -> None:
        """`sudo_password` prompts for the password of some logins. An empty answer leaves sudo as it is."""
        self._manager, self._caches = manager, manager.caches
        self._sudo_password = sudo_password
        self._say, self._progress = say, progress
        self._terminal = asyncio.Lock()
        self._candidates: list[_Candidate] = []
        self._before: dict[str, SSHHost | None] = {}
        self._given_key: list[tuple[SSHHost, str]] = []

    async def check(
        self, drafts: Sequence[Draft], *, probe: bool, copy_key: bool, dry_run: bool
    ) -> list[SSHHost]:
        """Raises unless every host can be registered. Returns them as they will be."""
        caches = self._caches
        await caches.sync(caches.hosts, caches.devices, caches.classes, caches.nodes)
        drafts = matched(drafts, list(caches.hosts))
        before = self._before = {each.host.name: caches.hosts.get(each.host.name) for each in drafts}
        manifests = [_manifest(each, before[each.host.name]) for each in drafts]
        # Use a placeholder for an outlet that is still to be found, so that the rest can be validated.
        whole = [with_outlet(each, "1") if probe and lacks_outlet(each) else each for each in manifests]
        faults = zip(drafts, map(shortfall, whole), strict=True)
        refuse(
            [f"{each.where}: {fault}" for each, fault in faults if fault and "power" in each.manifest["spec"]]
        )
        candidates = self._candidates = [_candidate(each, before[each.host.name]) for each in drafts]
        refuse(self._clashes(candidates))
        if probe:
            await self._probe_all(candidates, copy_key, dry_run)
            refuse(self._twins(candidates))
            await self._ask_devices(candidates)
            refuse(self._clashes(candidates))
        return [each.host for each in candidates]

    async def take_keys_back(self) -> None:
        """Undoes `--copy-key` after a refusal."""
        for host, key in self._given_key:
            self._progress(f"Removing the pool's key from {host.name} again")
            if not await asyncio.to_thread(keys.take_key_back, host, key):
                self._progress(f"warning: {host.name}: the key could not be removed from authorized_keys")

    async def write(self, *, dry_run: bool) -> list[Json]:
        """Registers the hosts that `check` has passed, and returns their manifests."""
        candidates, before = self._candidates, self._before
        # Do a server-side dry run first, because validation or an admission policy may refuse a host.
        if not dry_run:
            for batch in _batches(candidates):
                await self._write(batch, dry_run=True)
        for batch in _batches(candidates):
            for each, outcome in zip(batch, await self._write(batch, dry_run), strict=True):
                self._say(f"sshhost/{each.host.name} {outcome}")
                for note in (*each.notes, *self._advice(each.host)):
                    self._progress(f"warning: {each.host.name}: {note}")
        return [_manifest(each.draft, before[each.host.name]) for each in candidates]

    def _clashes(self, candidates: list[_Candidate]) -> list[str]:
        existing = {host.name: host for host in self._caches.hosts}
        places = {place_of(host): host.name for host in existing.values()}
        spellings = {_plain(name): name for name in existing}
        everyone = existing | {each.host.name: each.host for each in candidates}
        plugs = wire(everyone.values(), {device.name: device for device in self._caches.devices})
        faults = []
        for each in candidates:
            name, where = each.host.name, each.draft.where
            old, plug = existing.get(name), plugs.get(name)
            if old and (old.deleting or old.spec.address != each.host.spec.address):
                state = "is being removed" if old.deleting else f"exists, at {old.spec.address}"
                faults.append(f"{where}: host {name} {state}; choose another name, or remove it first")
            elif (other := places.get(place_of(each.host), name)) != name:
                faults.append(f"{where}: that address is registered already, as {other}")
            elif each.new and name == each.host.spec.address and (near := spellings.get(_plain(name))):
                faults.append(f"{where}: did you mean the host {near}? To add another machine, give --name")
            elif isinstance(plug, Fault) and "power" in each.draft.manifest["spec"]:
                advice = " (`kpssh device add`)" if plug.reason == "DeviceNotFound" else ""
                faults.append(f"{where}: {plug.message}{advice}")
            elif isinstance(plug, Plug) and (power := each.host.spec.power) and power.sleep == "suspend":
                faults += [f"{where}: {why}"] if (why := plug.why_no_suspend) else []
        return faults

    async def _probe_all(self, candidates: list[_Candidate], copy_key: bool, dry_run: bool) -> None:
        await self._caches.sync(self._caches.secrets)
        slots = asyncio.Semaphore(AT_ONCE)

        async def one(access: Access, each: _Candidate, password: str = "") -> None:
            each.error = None
            try:
                if password:
                    async with self._terminal:
                        self._progress(f"Giving {each.host.spec.user} passwordless sudo on {each.host.name}")
                        await asyncio.to_thread(keys.allow_sudo, each.host, password)
                async with slots:
                    self._found(each, await self._probe(access, each, copy_key and not dry_run))
            except SSHError as error:
                if isinstance(error, AuthFailed) and copy_key and dry_run:
                    each.notes.append("its machine was not checked, because a dry run copies no key")
                else:
                    each.error = error
            finally:
                access.connections.forget(each.host.name)

        # Skip registered hosts: they may be asleep, and the probe process checks them.
        new = [each for each in candidates if each.new or (copy_key and not each.host.parked)]
        if len(new) > 1:
            self._progress(f"Connecting to {len(new)} hosts")
        async with self._manager.access() as access:
            await asyncio.gather(*(one(access, each) for each in new))
            locked = [
                each for each in new if isinstance(each.error, SudoFailed) and each.error.wants_password
            ]
            logins = ", ".join(f"{each.host.spec.user}@{each.host.spec.address}" for each in locked)
            if locked and not dry_run and (password := self._sudo_password(logins)):
                await asyncio.gather(*(one(access, each, password) for each in locked))
        refuse([f"{each.draft.where}: {each.error}{_next_step(each.error)}" for each in new if each.error])

    async def _probe(self, access: Access, each: _Candidate, copy_key: bool) -> Facts:
        host = each.host
        try:
            return await access.probe(host)
        except AuthFailed:
            if not copy_key:
                raise
        secret = self._caches.secrets.get(host.spec.ssh_key_secret_ref.name)
        assert secret
        async with self._terminal:  # ssh may ask for a password
            self._progress(f"Copying the pool's key to {host.name} with your own ssh")
            node, key = (
                self._caches.nodes.get(host.name) if host.spec.adoption else None,
                public_key_of(secret),
            )
            await asyncio.to_thread(keys.copy_key, host, key, node.boot_id if node else "")
        self._given_key.append((host, key))
        if node:
            each.draft.manifest["metadata"].setdefault("annotations", {})[names.COPIED_KEY] = "true"
        return await access.probe(host)

    def _found(self, each: _Candidate, facts: Facts) -> None:
        each.facts = facts
        described = f"{facts.cpus} CPU, {size(facts.memory)}, {facts.arch}, host key {facts.fingerprint}"
        self._progress(f"{each.host.name}: {described}")
        nodes, namesake = (
            self._caches.nodes_like(each.host, facts.boot_id),
            self._caches.nodes.get(each.host.name),
        )
        if each.host.spec.adoption and each.new and not (namesake and namesake.dormant):
            if isinstance(verdict := adoption_verdict(each.host, facts, namesake), AdoptionRefused):
                raise verdict
            return
        status = from_probe(each.host, facts, nodes, utcnow(), namesake)
        each.notes += [
            c.message
            for c in status.conditions
            if c.message and (c.type == READY) != (c.status == "True") and c.reason != ADOPTION_PENDING
        ]

    async def _ask_devices(self, candidates: list[_Candidate]) -> None:
        """Finds the outlets that were not given, and checks those that were."""
        faults = []
        cablings: dict[str, Cabling] = {}
        async with AsyncExitStack() as stack:
            access = await stack.enter_async_context(self._manager.access())
            for each in candidates:
                if not (name := self._device_to_ask(each)):
                    continue
                if not (device := self._caches.devices.get(name)):
                    faults.append(
                        f"{each.draft.where}: there is no valid PowerDevice {name} (`kpssh device add`)"
                    )
                    continue
                if name not in cablings:
                    secret = self._caches.secrets.get(ref.name) if (ref := device.spec.secret_ref) else None
                    cablings[name] = await stack.enter_async_context(aclosing(Cabling(device, secret)))
                try:
                    await self._ask_device(access, each, name, cablings[name])
                except (WrongCabling, SSHError) as error:
                    faults.append(f"{each.draft.where}: {error}")
        refuse(faults)

    def _device_to_ask(self, each: _Candidate) -> str | None:
        if not (power := each.host.spec.power):
            name: str | None = each.draft.manifest["spec"].get("power", {}).get("deviceRef", {}).get("name")
            return name
        old = self._caches.hosts.get(each.host.name)
        was = old.spec.power if old else None
        unchanged = was and (was.device_ref, was.outlet) == (power.device_ref, power.outlet)
        asleep = each.host.status.power and each.host.status.power.state is PowerState.OFF
        # Behind a bastion, the device's address may mean another machine from here.
        return None if unchanged or asleep or each.host.spec.jump else power.device_ref.name

    async def _ask_device(self, access: Access, each: _Candidate, device: str, cabling: Cabling) -> None:
        name = each.host.name
        if power := each.host.spec.power:
            # A registered host may be out of reach. The power process checks its outlet before any cut.
            with suppress(SSHError):
                facts = each.facts or await access.probe(each.host)
                found = await cabling.check(name, power.outlet, facts)
                each.notes += cabling.warnings(power.outlet, facts)
                if isinstance(found, Fault):
                    each.notes.append(f"its outlet could not be checked from here: {found.message}")
                elif found.agrees:
                    self._progress(f"{name}: {device} shows that {found.message}")
            return
        facts = each.facts or await access.probe(each.host)
        outlet = await cabling.find(facts)
        each.notes += cabling.warnings(outlet, facts)
        self._progress(f"{name}: found on outlet {outlet} of {device}")
        each.draft = replace(each.draft, manifest=with_outlet(each.draft.manifest, outlet))
        each.host = _candidate(each.draft, self._caches.hosts.get(name)).host

    def _twins(self, candidates: list[_Candidate]) -> list[str]:
        """Finds machines that are listed under two addresses, which could then serve two claims at once."""
        known = [
            (host.status.host_key_fingerprint, host.status.observed_boot_id, host.name)
            for host in self._caches.hosts
        ]
        # Containers share a boot id and clones share a host key, so both must match to be one machine.
        machines = {(key, boot): name for key, boot, name in known}
        keys = {key: name for key, _, name in known}
        faults = []
        for each in candidates:
            if facts := each.facts:
                name = each.host.name
                twin = machines.setdefault((facts.fingerprint, facts.boot_id), name)
                if facts.boot_id and twin != name:
                    faults.append(f"{each.draft.where}: this is the same machine as {twin}; list it once")
                elif each.new and (clone := keys.setdefault(facts.fingerprint, name)) != name:
                    each.notes.append(f"it has the host key of {clone}, as clones do; give it its own")
        return faults

    async def _write(self, batch: list[_Candidate], dry_run: bool) -> list[str]:
        faults = []

        async def one(each: _Candidate) -> str:
            manifest, old = each.draft.manifest, self._caches.hosts.get(each.host.name)
            repinned = old and old.status.host_key_fingerprint != each.host.status.host_key_fingerprint
            if dry_run and not old and each.host.spec.adoption:
                return "created"  # the server may lack the namespace and the CRD so far
            try:
                outcome = await ensure(self._manager.kube, complete(manifest), manifest, dry_run=dry_run)
                if not dry_run:
                    await self._pin(each)
            except KpsshError as error:
                faults.append(f"{each.draft.where}: {error}")
                return ""
            return "configured" if repinned and each.draft.fingerprint else outcome

        outcomes = await asyncio.gather(*map(one, batch))
        if faults and not dry_run:
            raise KpsshError(
                f"{faults[0]}\nSome hosts may be registered; run the command again for the rest."
            )
        refuse(faults)
        return outcomes

    async def _pin(self, each: _Candidate) -> None:
        """Pins the host key that the user was shown, so that the probe cannot pin a different one."""
        pin = each.facts.fingerprint if each.facts else each.draft.fingerprint
        kube = self._manager.kube
        if pin and (host := await kube.get(SSHHost, each.host.name, each.host.namespace)):
            await update_status(kube, host, lambda now: now.status.pinning(pin))

    def _advice(self, host: SSHHost) -> list[str]:
        notes: list[str] = []
        if host.spec.adoption:
            return notes
        if not any(each.selects(host) for each in self._caches.classes):
            notes.append("no SSHNodeClass selects it yet; `kpssh init` makes one that selects every host")
        if host.spec.power and host.spec.power.policy == "Manual":
            notes.append("it is switched only on request; with `--policy OnDemand` it sleeps when idle")
        return notes


def _next_step(error: SSHError) -> str:
    if isinstance(error, AuthFailed):
        return "; `--copy-key` puts it there with your own ssh"
    return ", or run `kpssh init`" if isinstance(error, SecretNotFound) else ""
