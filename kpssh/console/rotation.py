"""`kpssh key rotate`. The Secret shows how far a rotation has come, so running it again finishes it.

| The Secret has       | Meaning                                                            |
|----------------------|--------------------------------------------------------------------|
| `nextPrivateKey`     | Hosts are being given this key. Nothing logs in with it yet        |
| `previousPrivateKey` | `privateKey` is new. Every process offers both, until this is gone |
"""

import asyncio
import base64
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from kpssh.api import names
from kpssh.api.core import Secret
from kpssh.api.errors import KpsshError
from kpssh.api.host import SSHHost
from kpssh.console import keys
from kpssh.console.borrowing import Borrower
from kpssh.console.setup import public_key, public_key_of
from kpssh.console.words import counted, some
from kpssh.kube.client import Kube, path_of
from kpssh.ssh import AuthFailed, BadKey, Connections, Login
from kpssh.ssh.keys import load_private_key, new_private_key

CURRENT, NEXT, PREVIOUS = "privateKey", "nextPrivateKey", "previousPrivateKey"
_MANAGERS = {
    "meta.helm.sh/release-name": "Helm",
    "argocd.argoproj.io/tracking-id": "Argo CD",
    "argocd.argoproj.io/instance": "Argo CD",
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "kubectl.kubernetes.io/last-applied-configuration": "`kubectl apply`",
}
_LOGIN_TIMEOUT = 20


async def managed_by(kube: Kube, secret: Secret) -> str | None:
    """What would put the old key back, if kpssh wrote a new one."""
    fields = (await kube.request("GET", path_of(secret)))["metadata"].get("managedFields", ())
    writers = [each["manager"] for each in fields if f"f:{CURRENT}" in each["fieldsV1"].get("f:data", ())]
    tools = [each for each in writers if not re.match("kpssh|kubectl-(create|edit|patch|replace)", each)]
    marks = {**secret.labels, **secret.annotations}
    owners = [f"a {each.kind}" for each in secret.metadata.owner_references]
    return min(owners or [name for mark, name in _MANAGERS.items() if mark in marks] or tools, default=None)


class Rotation:
    def __init__(
        self,
        borrower: Borrower,
        secret: Secret,
        old_key: str | None,
        parallel: int,
        say: Callable[[str], None],
    ) -> None:
        self._borrower, self._kube = borrower, borrower.manager.kube
        self._secret, self._old_key, self._say = secret, old_key, say
        self._slots = asyncio.Semaphore(parallel)

    async def run(self) -> None:
        name, manager = self._secret.name, await managed_by(self._kube, self._secret)
        if self._secret.value("certificate"):
            raise KpsshError(
                f"Secret {name} has a certificate, so its hosts trust a CA; have the CA sign a new key, "
                "and replace privateKey and certificate together"
            )
        if not self._hosts():
            raise KpsshError(f"no host uses Secret {name}")
        self._refuse_a_lockout()
        if PREVIOUS not in self._secret.data:
            if manager:
                raise KpsshError(
                    f"Secret {name} is managed by {manager}, which would put the old key back. At its "
                    f"source, rename {CURRENT} to {PREVIOUS}, and add a new key as {CURRENT}. Apply that, "
                    "and run this again"
                )
            await self._hand_out()
        await self._retire(manager)

    def _refuse_a_lockout(self) -> None:
        caches, own = self._borrower.manager.caches, self._secret
        old = self._public(PREVIOUS if PREVIOUS in own.data else CURRENT)
        if PREVIOUS in own.data and old == self._public(CURRENT):
            raise KpsshError(
                f"{CURRENT} and {PREVIOUS} in Secret {own.name} are the same key; make {CURRENT} a new one"
            )
        # A bastion may be one of the hosts, under another address.
        for name in {host.spec.jump.ssh_key_secret_ref.name for host in caches.hosts if host.spec.jump} - {
            own.name
        }:
            with suppress(BadKey):
                if (other := caches.secrets.get(name)) and public_key_of(other) == old:
                    raise KpsshError(
                        f"Secret {name} has the same key, for a bastion; give that a key of its own first"
                    )

    async def _hand_out(self) -> None:
        if NEXT not in self._secret.data:
            await self._write({NEXT: base64.b64encode(new_private_key()).decode()})
        self._say(f"The new key is {self._public(NEXT)}")

        async def add(host: SSHHost) -> str:
            await self._add(host, CURRENT, NEXT)
            return "it accepts the new key"

        # Verified hosts wait until the Secret has switched, because `harden` takes the old key off them.
        hosts = [host for host in self._hosts() if self._edits(host)]
        if hosts and len(await self._on_each(hosts, add)) == len(hosts):
            raise KpsshError(
                "no host has taken the new key, so the old one stays; mend that, and run this again"
            )
        data = self._secret.data
        await self._write({CURRENT: data[NEXT], PREVIOUS: data[CURRENT], NEXT: None})
        self._say(f"secret/{self._secret.name} has the new key")

    async def _retire(self, manager: str | None) -> None:
        done = {names.ROTATED_TO: self._fingerprint()}

        async def finish(host: SSHHost) -> str:
            await self._add(host, PREVIOUS, CURRENT)
            said = await self._remove(host)
            await self._kube.patch(host, {"metadata": {"annotations": done}}, unchanged=False)
            return said

        behind = [host for host in self._hosts() if not done.items() <= host.annotations.items()]
        if failed := await self._on_each(behind, finish):
            raise KpsshError(
                f"the rotation is unfinished on {some(failed)}. kpssh logs in with either key until you have "
                "mended that and run this again"
            )
        if manager:
            self._say(f"Every host has the new key. Now remove {PREVIOUS} from the Secret's source.")
            return
        await self._write({PREVIOUS: None})
        self._say(f"The key is replaced on {counted(len(self._hosts()), 'host')}.")
        self._say("Now update every copy of the Secret, such as a backup: the old one opens no host.")

    def _hosts(self) -> list[SSHHost]:
        hosts = sorted(self._borrower.manager.caches.hosts, key=lambda host: host.name)
        return [host for host in hosts if self._is_own(host) or self._is_bastions(host)]

    def _is_own(self, host: SSHHost) -> bool:
        return host.spec.ssh_key_secret_ref.name == self._secret.name

    def _is_bastions(self, host: SSHHost) -> bool:
        return bool(host.spec.jump and host.spec.jump.ssh_key_secret_ref.name == self._secret.name)

    def _edits(self, host: SSHHost) -> bool:
        return self._is_own(host) and host.spec.exec_mode != "Verified"

    async def _on_each(
        self, hosts: Sequence[SSHHost], work: Callable[[SSHHost], Awaitable[str]]
    ) -> list[str]:
        """Returns the names of those that failed."""

        async def one(name: str) -> str | None:
            try:
                async with self._slots, self._borrower.awake(name) as host:
                    self._say(f"{name}: {await work(host)}")
            except KpsshError as error:
                self._say(f"warning: {name}: {error}")
                return name
            return None

        return [name for name in await asyncio.gather(*(one(host.name) for host in hosts)) if name]

    async def _add(self, host: SSHHost, old: str, new: str) -> None:
        if self._edits(host):
            await keys.add_beside(self._borrower.access, host, self._public(old), self._public(new))
        if refusal := await self._refusal(host, new, bastion=new):
            fix = "check which file its sshd reads keys from"
            if str(refusal).startswith("bastion"):
                fix = f"add this line to the bastion's authorized_keys: {self._public(new)}"
            elif not self._edits(host):
                fix = f"run `kpssh host harden` on it again, with --login-key '{self._public(new)}'"
            raise KpsshError(f"the new key is refused; {fix}")

    async def _remove(self, host: SSHHost) -> str:
        if not self._is_own(host):
            return "its bastion accepts the new key; remove the old one there yourself"
        if self._edits(host):
            every = self._old_key == "remove"
            await keys.remove(self._borrower.access, host, self._public(PREVIOUS), every_line=every)
        if await self._refusal(host, PREVIOUS, bastion=CURRENT):
            bastion = "; remove that from its bastion yourself" * self._is_bastions(host)
            return f"it no longer accepts the old key{bastion}"
        if self._old_key == "keep":
            return "it still accepts the old key, which you keep"
        if self._old_key or not self._edits(host):
            raise KpsshError(
                "it still accepts the old key, from a file that kpssh cannot edit; remove it there"
            )
        raise KpsshError(
            "it also accepts the old key through a line that kpssh did not write, so that key may be a "
            "person's own; give --old-key remove, or --old-key keep"
        )

    async def _refusal(self, host: SSHHost, key: str, bastion: str) -> AuthFailed | None:
        """Logs in afresh, offering this key alone."""

        def offering(login: Login, which: str) -> Login:
            return replace(login, private_key=self._secret.value(which) or b"", previous_key=None)

        target, fresh = self._borrower.access.target(host), Connections()
        if self._is_own(host):
            target = replace(target, login=offering(target.login, key))
        if target.jump and self._is_bastions(host):
            target = replace(target, jump=offering(target.jump, bastion))
        try:
            await fresh.probe(target, _LOGIN_TIMEOUT)
        except AuthFailed as refusal:
            return refusal
        finally:
            await fresh.close()
        return None

    def _public(self, key: str) -> str:
        secret = self._secret
        return public_key(
            secret.value(key) or b"", secret.value("passphrase"), f"{key} in Secret {secret.name}"
        )

    def _fingerprint(self) -> str:
        secret = self._secret
        return load_private_key(
            secret.value(CURRENT) or b"", secret.value("passphrase"), CURRENT
        ).get_fingerprint()

    async def _write(self, data: dict[str, str | None]) -> None:
        """It fails if anyone else, such as a second rotation, has changed the Secret."""
        self._secret = await self._kube.patch(self._secret, {"data": data})
