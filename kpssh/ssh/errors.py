"""Why a probe or a phase failed. Every message is free of secrets, and fit for a status or an event."""

import re

from kpssh.api.errors import KpsshError
from kpssh.ssh.model import Presence


class SSHError(KpsshError):
    """`started` is False only if the script surely did not run, so that the host is untouched."""

    presence = Presence.UNKNOWN
    """What this error shows about the host, if it ended a probe."""

    def __init__(self, message: str, *, started: bool = False, presence: Presence | None = None) -> None:
        super().__init__(message)
        self.presence = presence or self.presence
        self.started = started

    @property
    def reason(self) -> str:
        """In CamelCase, for conditions and events."""
        return type(self).__name__


class Unreachable(SSHError):
    """No answer in time, or the connection dropped."""


class HostKeyMismatch(SSHError):
    """The host holds no key that we trust."""

    presence = Presence.LOGIN_FAILED


class AuthFailed(SSHError):
    """The host refused our key."""

    presence = Presence.LOGIN_FAILED


class KeyExchangeFailed(Unreachable):
    """An sshd answered and hung up before the key exchange ended, usually for want of a common algorithm."""

    presence = Presence.LOGIN_FAILED


class BadKey(SSHError):
    """The Secret's private key, passphrase, certificate or knownHost cannot be used."""


class LockedKey(BadKey):
    """The private key is encrypted, and no passphrase was given."""

    reason = "BadKey"


class SudoFailed(SSHError):
    """The login cannot become root without a password."""

    presence = Presence.LOGIN_FAILED

    @property
    def wants_password(self) -> bool:
        return "is required" in str(self)


class ProbeFailed(SSHError):
    """The host answered, but not with facts."""

    presence = Presence.LOGIN_FAILED


class ScriptFailed(SSHError):
    """The script, or the code that runs it on the host, ended in an error."""

    def __init__(self, message: str, *, exit_status: int = 1, started: bool = True) -> None:
        super().__init__(message, started=started)
        self.exit_status = exit_status

    @property
    def is_unfit(self) -> bool:
        """The script says that the host cannot work until someone mends it. 78 is EX_CONFIG."""
        return self.exit_status == 78


class PhaseTimeout(SSHError):
    """The phase ran, or waited for an earlier one, past its timeout."""


class StaleEpoch(SSHError):
    """The host has seen a later epoch: someone else is in charge of it now, or the API has lost count."""

    @property
    def seen(self) -> int:
        return int(found[1]) if (found := re.search(r"is older than (\d{1,15})\b", str(self))) else 0


class Refused(SSHError):
    """A signature, its binding or a parameter is not acceptable."""

    presence = Presence.LOGIN_FAILED


class Unsupported(SSHError):
    """The host's shim is an older one that lacks this phase."""
