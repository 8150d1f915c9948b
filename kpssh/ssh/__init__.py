"""Probing hosts and running phases on them, over kept SSH connections."""

import warnings

with warnings.catch_warnings():
    # asyncssh names ciphers that `cryptography` has deprecated, which is nothing a user can act on.
    warnings.simplefilter("ignore")
    import asyncssh  # noqa: F401

from kpssh.ssh.connections import Connections
from kpssh.ssh.errors import (
    AuthFailed,
    BadKey,
    HostKeyMismatch,
    KeyExchangeFailed,
    PhaseTimeout,
    ProbeFailed,
    Refused,
    ScriptFailed,
    SSHError,
    StaleEpoch,
    SudoFailed,
    Unreachable,
    Unsupported,
)
from kpssh.ssh.model import Facts, Kubelet, Login, Phase, Presence, Target, Work
from kpssh.ssh.signatures import check_signature
from kpssh.ssh.wire import shim_source

__all__ = [
    "AuthFailed",
    "BadKey",
    "Connections",
    "Facts",
    "HostKeyMismatch",
    "KeyExchangeFailed",
    "Kubelet",
    "Login",
    "Phase",
    "PhaseTimeout",
    "Presence",
    "ProbeFailed",
    "Refused",
    "SSHError",
    "ScriptFailed",
    "StaleEpoch",
    "SudoFailed",
    "Target",
    "Unreachable",
    "Unsupported",
    "Work",
    "check_signature",
    "shim_source",
]
