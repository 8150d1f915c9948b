"""Opens one authenticated connection to a host whose key we trust."""

import asyncio
import functools
import getpass
import os
import threading
from collections.abc import Callable
from typing import Any

import asyncssh

from kpssh.ssh.errors import AuthFailed, HostKeyMismatch, KeyExchangeFailed, Unreachable
from kpssh.ssh.keys import Trust, load_certificate, load_private_key, why_refused
from kpssh.ssh.model import Login, Presence
from kpssh.ssh.reach import Addresses, DialAttempt, Tunnel, open_socket, unreachable

# Signature algorithms by type of host key, cheapest first.
_HOST_KEYS = {
    "ssh-ed25519": ["ssh-ed25519"],
    "ecdsa-sha2-nistp256": ["ecdsa-sha2-nistp256"],
    "ecdsa-sha2-nistp384": ["ecdsa-sha2-nistp384"],
    "ecdsa-sha2-nistp521": ["ecdsa-sha2-nistp521"],
    "ssh-rsa": ["rsa-sha2-512", "rsa-sha2-256"],
}

_OPTIONS: dict[str, Any] = {
    # Ignore the SSH configuration and the agent of the account that kpssh runs as.
    "config": None,
    "agent_path": None,
    "gss_host": None,
    "x509_trusted_certs": None,
    "x509_trusted_cert_paths": None,
    "preferred_auth": "publickey",
    "compression_algs": None,
    # AES-GCM is one call into OpenSSL for a packet, where ChaCha20-Poly1305 is several.
    "encryption_algs": "^aes128-gcm@openssh.com,aes256-gcm@openssh.com",
    "login_timeout": 0,  # the caller sets the deadline
}

_key_lock = threading.Lock()

# A bastion's connection, or the address cache for a direct dial.
Way = asyncssh.SSHClientConnection | Addresses
_Credentials = list[asyncssh.SSHKey | tuple[asyncssh.SSHKey, asyncssh.SSHCertificate | None]]


class _Client(asyncssh.SSHClient):
    def __init__(self, trust: Trust, on_close: Callable[[], None]) -> None:
        self.trust = trust
        self.on_close = on_close
        self.offered: asyncssh.SSHKey | None = None
        self.authenticated = False
        self._connection: asyncssh.SSHClientConnection | None = None

    def connection_made(self, conn: asyncssh.SSHClientConnection) -> None:
        self._connection = conn

    def version_if_no_keys(self) -> str | None:
        """The sshd's version, if it has sent that and no cipher was agreed. sshd does not say why not."""
        info = self._connection.get_extra_info if self._connection else None
        return info("server_version") if info and not info("send_cipher") else None

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        self.offered = key
        return self.trust.accepts(key.get_fingerprint())

    def auth_completed(self) -> None:
        self.authenticated = True

    def connection_lost(self, exc: Exception | None) -> None:
        if self.authenticated:
            self.on_close()


async def dial(
    login: Login, trust: Trust, way: Way, attempt: DialAttempt, on_close: Callable[[], None]
) -> asyncssh.SSHClientConnection:
    """Dials and logs in. A fingerprint does not show its key's type, so each host key type is tried."""
    key, *previous = await asyncio.to_thread(_private_keys, login)
    certificate = load_certificate(login.certificate, key) if login.certificate else None
    _name_local_user()
    kinds = dict(_HOST_KEYS)
    offered: list[str] = []
    while kinds:
        client = _Client(trust, on_close)
        try:
            algorithms = [name for kind in kinds.values() for name in kind]
            return await _connect(login, [(key, certificate), *previous], client, algorithms, way, attempt)
        except asyncssh.HostKeyNotVerifiable:
            if client.offered is None:
                offered.append("a revoked key or an untrusted certificate")
                break
            offered.append(client.offered.get_fingerprint())
            if kinds.pop(client.offered.get_algorithm(), None) is None:
                break
        except asyncssh.PermissionDenied:
            fix = why_refused(login, certificate)
            raise AuthFailed(f"{login} refused the key {key.get_fingerprint()}: {fix}") from None
        except (Unreachable, OSError, UnicodeError, asyncssh.Error) as error:
            # sshd hangs up when it holds none of the types that are left.
            if offered:
                break
            if isinstance(error, Unreachable):
                raise
            # When a bastion is lost, so is every connection through it.
            lost = not isinstance(way, Addresses) and way.is_closed()
            if not lost and (version := client.version_if_no_keys()):
                raise KeyExchangeFailed(
                    f"{login} ({version[:60]!r}) ended the key exchange: upgrade its sshd, or restore the "
                    "default KexAlgorithms, Ciphers, MACs and HostKeyAlgorithms in its sshd_config"
                ) from None
            raise unreachable(login, error, Presence.UNKNOWN if lost else attempt.presence) from None
    fix = "correct knownHost in its Secret" if login.known_host else "clear status.hostKeyFingerprint"
    wanted = " or ".join(sorted(trust.fingerprints)[:3]) or "trusted"
    raise HostKeyMismatch(
        f"the host key of {login} is {offered[0]}, not {wanted}: "
        f"if the host was reinstalled, {fix}; if not, another machine answers at its address"
    )


async def _connect(
    login: Login, keys: _Credentials, client: _Client, algorithms: list[str], way: Way, attempt: DialAttempt
) -> asyncssh.SSHClientConnection:
    if client.trust.authorities:
        algorithms = [f"{name}-cert-v01@openssh.com" for name in algorithms] + algorithms
    transport: dict[str, Any]
    if isinstance(way, Addresses):
        transport = {"sock": await open_socket(login, way, attempt)}
    else:
        transport = {"tunnel": Tunnel(way, login, attempt)}
    try:
        return await asyncssh.connect(
            login.address,
            login.port,
            username=login.user,
            client_keys=keys,
            client_factory=lambda: client,
            known_hosts=([], list(client.trust.authorities), list(client.trust.revoked)),
            server_host_key_algs=algorithms,
            host_key_alias=login.address,
            **transport,
            **_OPTIONS,
        )
    except asyncio.CancelledError:
        if "sock" in transport:
            transport["sock"].close()
        raise


_cached_key = functools.lru_cache(maxsize=1024)(load_private_key)


def _private_keys(login: Login) -> list[asyncssh.SSHKey]:
    # Cache the key: a fleet often shares one, and decrypting it takes most of a second.
    with _key_lock:
        found = [_cached_key(login.private_key, login.passphrase, "privateKey in the SSH Secret")]
        if login.previous_key:
            found.append(
                _cached_key(login.previous_key, login.passphrase, "previousPrivateKey in the SSH Secret")
            )
        return found


@functools.cache
def _name_local_user() -> None:
    """asyncssh insists on a local user name, and a container's uid may have none."""
    try:
        getpass.getuser()
    except (KeyError, OSError):
        os.environ["LOGNAME"] = "kpssh"
