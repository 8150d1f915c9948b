"""Connects to SSHHosts: builds each login from its Secrets, and keeps the connection open."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from kpssh.api.core import Secret
from kpssh.api.host import HostSpec, Jump, SSHHost
from kpssh.api.manifests.reading import decode
from kpssh.api.values.clock import monotonic
from kpssh.fleet.observation import Observation, Presence
from kpssh.kube.store import Store
from kpssh.ssh import BadKey, Connections, Facts, Login, SSHError, Target
from kpssh.ssh.pacing import Rate

_PROBES_A_SECOND = 5
_SECRET_POLL = 0.25


class SecretNotFound(SSHError):
    """The Secret that holds a host's key does not exist."""


class Access:
    def __init__(
        self, secrets: Store[Secret], timeout: float, on_lost: Callable[[str], None] | None = None
    ) -> None:
        self._secrets = secrets
        self._timeout = timeout
        self._rates: dict[str, Rate] = {}
        self.connections = Connections(on_lost)

    async def __aenter__(self) -> "Access":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.connections.close()

    async def observe(self, host: SSHHost, patience: float = 0) -> Observation:
        """Probes the host once. It is rate-limited, so it may be called in a tight loop. Editing the Secret
        or the spec ends the wait. `patience` lengthens the timeout to that many seconds."""
        while pause := self.pause(host):
            await asyncio.sleep(min(pause, _SECRET_POLL))
        began = monotonic()
        self._rates.setdefault(host.name, Rate(_PROBES_A_SECOND, 1)).add(began)
        try:
            facts = await self.probe(host, patience)
        except SSHError as error:
            return Observation(error.presence, began, monotonic(), error=error)
        return Observation(Presence.LOGGED_IN, began, monotonic(), facts)

    def pause(self, host: SSHHost) -> float:
        """The seconds that `observe` would wait before it probes."""
        rate = self._rates.get(host.name)
        pause = max(0, rate.until - monotonic()) if rate else 0
        with suppress(SSHError):
            return max(pause, self.connections.pause(self.target(host)))
        return pause

    async def probe(self, host: SSHHost, patience: float = 0) -> Facts:
        facts = await self.connections.probe(self.target(host), max(self._timeout, patience))
        pinned = host.status.identity
        if facts.identity and pinned and pinned.mac in facts.macs:
            # A machine with two interfaces may answer on either, so keep the MAC address that was pinned.
            return replace(facts, identity=facts.identity.but(mac=pinned.mac))
        return facts

    async def load(self, host: SSHHost, seconds: float) -> None:
        """Keeps all its CPUs busy for that long, and 20 s at most. An older shim raises `Unsupported`."""
        await self.connections.load(self.target(host), seconds)

    def target(self, host: SSHHost) -> Target:
        spec = host.spec
        return Target(
            name=host.name,
            login=self._login(spec),
            jump=self._login(spec.jump) if spec.jump else None,
            pin=host.status.host_key_fingerprint or None,
            verified=spec.exec_mode == "Verified",
            shim_command=spec.shim_command,
            trusted_signers=spec.trusted_signers,
            generation=host.metadata.generation,
        )

    def _login(self, spec: HostSpec | Jump) -> Login:
        name, namespace = spec.ssh_key_secret_ref.name, self._secrets.namespace
        if (secret := self._secrets.get(name)) is None:
            raise SecretNotFound(
                f"Secret {namespace}/{name} does not exist; create it with "
                f"`kubectl -n {namespace} create secret generic {name} --from-file=privateKey=KEY_FILE`"
            )
        if not (key := secret.value("privateKey")):
            raise BadKey(f"Secret {namespace}/{name} has no key `privateKey`; put the SSH private key there")
        known_host = decode(secret.value("knownHost") or b"", "replace").strip()
        passphrase, certificate = secret.value("passphrase"), secret.value("certificate")
        previous = secret.value("previousPrivateKey")
        return Login(
            spec.address, spec.port, spec.user, key, passphrase, known_host or None, certificate, previous
        )
