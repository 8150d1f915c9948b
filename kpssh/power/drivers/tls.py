"""How a device's certificate is trusted: by a private CA, or by its fingerprint."""

import hashlib
import socket
import ssl
from collections.abc import Mapping

from kpssh.power.drivers.base import Misconfigured


def tls_context(secret: Mapping[str, str]) -> ssl.SSLContext | None:
    """None if the Secret has no CA."""
    try:
        return ssl.create_default_context(cadata=ca) if (ca := secret.get("ca.crt")) else None
    except (ssl.SSLError, TypeError):
        raise Misconfigured("the Secret's ca.crt is not a PEM certificate") from None


def fingerprint_of(host: str, port: int, timeout: float) -> str | None:
    """The SHA-256 of its certificate. None if it is out of reach."""
    try:
        certificate = ssl.get_server_certificate((host, port), timeout=timeout)
    except OSError:
        return None
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).digest().hex(":").upper()


def is_untrusted(host: str, port: int, timeout: float) -> bool:
    """Whether it shows a certificate that no known CA vouches for."""
    try:
        with socket.create_connection((host, port), timeout) as plain:
            ssl.create_default_context().wrap_socket(plain, server_hostname=host).close()
    except OSError as error:
        return isinstance(error, ssl.SSLCertVerificationError)
    return False
