"""Private keys as people paste them, and the host keys that a login may trust."""

import itertools
import re
from dataclasses import dataclass

import asyncssh
from asyncssh.public_key import CERT_TYPE_USER, SSHOpenSSHCertificate

from kpssh.api.manifests.reading import decode
from kpssh.ssh.errors import BadKey, LockedKey
from kpssh.ssh.model import Login

_FINGERPRINT = re.compile(r"(?<!\S)(SHA256:[A-Za-z0-9+/]{43})=?(?!\S)")


def new_private_key() -> bytes:
    return asyncssh.generate_private_key("ssh-ed25519").export_private_key()


def _plain(data: bytes) -> bytes:
    """A text file as UTF-8, with no byte order mark."""
    return decode(data, "replace").encode()


def load_private_key(data: bytes, passphrase: bytes | None, what: str) -> asyncssh.SSHKey:
    """Slow for a key with a passphrase. An error never quotes the key."""
    text = b"".join(line.strip() + b"\n" for line in _plain(data).strip().splitlines())
    if b"PRIVATE KEY" not in text:
        raise BadKey(f"{what} is not a private key: use the OpenSSH or PEM file, not the .pub beside it")
    # `echo secret >file` leaves a newline that is no part of the passphrase.
    trimmed = [each.rstrip(b"\r\n") for each in (passphrase, _plain(passphrase))] if passphrase else []
    attempts = [passphrase or None, *trimmed]
    for attempt in dict.fromkeys(attempts):
        try:
            return asyncssh.import_private_key(text, attempt)
        except ValueError as error:
            locked = isinstance(error, asyncssh.KeyEncryptionError) or re.search(
                "passphrase|decrypt", str(error), re.IGNORECASE
            )
    if not locked:
        raise BadKey(f"{what} is damaged, or of a type that is not supported: copy the whole file again")
    if passphrase:
        raise BadKey(f"the passphrase does not open {what}: correct it")
    raise LockedKey(f"{what} is encrypted: give its passphrase")


def load_certificate(data: bytes, key: asyncssh.SSHKey) -> asyncssh.SSHCertificate:
    try:
        certificate = asyncssh.import_certificate(_plain(data).strip())
    except ValueError:
        raise BadKey("the certificate is damaged, or is none: use the whole -cert.pub file") from None
    if certificate.key.public_data != key.public_data:
        raise BadKey("the certificate is for another key: have the CA sign the public half of privateKey")
    return certificate


def why_refused(login: Login, certificate: asyncssh.SSHCertificate | None) -> str:
    """What to check after a host has refused a login."""
    if not isinstance(certificate, SSHOpenSSHCertificate):
        return "check the user, and that its authorized_keys holds this key"
    try:
        certificate.validate(CERT_TYPE_USER, login.user)
    except ValueError as error:
        return f"its certificate does not hold for {login.user} now ({error}); put a new one in the Secret"
    return "check that TrustedUserCAKeys in its sshd_config names the CA of the certificate"


@dataclass(frozen=True)
class Trust:
    """The host keys to accept. If it is empty, the first key that the host offers is accepted."""

    fingerprints: frozenset[str] = frozenset()
    authorities: tuple[asyncssh.SSHKey, ...] = ()
    revoked: tuple[asyncssh.SSHKey, ...] = ()

    def accepts(self, fingerprint: str) -> bool:
        return fingerprint in self.fingerprints or not (self.fingerprints or self.authorities or self.revoked)


def trust(login: Login, pin: str | None) -> Trust:
    text = (login.known_host or "").strip()
    if not text:
        return Trust(frozenset([pin] if pin else []))
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]
    prints = {found for line in lines for found in _FINGERPRINT.findall(line)}
    entries = [(line, key) for line in lines if (key := _public_key(line))]
    if not prints and not entries:
        raise BadKey(
            f"knownHost for {login} is no SHA256: fingerprint, known_hosts line or public key: "
            "use the output of ssh-keyscan"
        )
    revoked = tuple(key for line, key in entries if line.startswith("@revoked"))
    entries = [(line, key) for line, key in entries if key not in revoked]
    # A shared Secret has lines for several hosts, so prefer this address's. If there are none, perhaps
    # because the host was scanned under another name, trust them all.
    entries = [(line, key) for line, key in entries if _names(line, login)] or entries
    authorities = tuple(key for line, key in entries if line.startswith("@cert-authority"))
    prints |= {key.get_fingerprint() for _, key in entries if key not in authorities}
    return Trust(frozenset(prints), authorities, revoked)


def _public_key(line: str) -> asyncssh.SSHKey | None:
    for kind, data in itertools.pairwise(line.split()[:4]):
        try:
            return asyncssh.import_public_key(f"{kind} {data}")
        except ValueError:
            continue
    return None


def _names(line: str, login: Login) -> bool:
    try:
        return any(asyncssh.import_known_hosts(line).match(login.address, "", login.port))
    except ValueError:
        return False
