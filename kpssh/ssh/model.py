"""What callers hand to the SSH layer, and what they get back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import Literal

from kpssh.api.values.identity import Identity


class Presence(Enum):
    LOGGED_IN = auto()
    LOGIN_FAILED = auto()  # an sshd answers, and gives no facts
    PORT_CLOSED = auto()  # a kernel answers, and no sshd does
    SILENT = auto()  # nothing answers at its address; only this can mean that it is off
    UNKNOWN = auto()  # kpssh could not ask: a missing Secret, a failed name lookup, a broken bastion


@dataclass(frozen=True)
class Login:
    """One SSH server, and how to get in."""

    address: str
    port: int
    user: str
    private_key: bytes = field(repr=False)
    passphrase: bytes | None = field(default=None, repr=False)
    known_host: str | None = None  # a SHA256: fingerprint, known_hosts lines or a public key
    certificate: bytes | None = None  # of the private key, from a user CA
    previous_key: bytes | None = field(default=None, repr=False)  # offered second, during a rotation

    def __str__(self) -> str:
        address = f"[{self.address}]" if ":" in self.address else self.address
        return f"{self.user}@{address}:{self.port}"


@dataclass(frozen=True)
class Target:
    """A host to connect to. Its connection is kept under `name`, and redialled if `login` or `jump`
    changes."""

    name: str
    login: Login
    jump: Login | None = None
    pin: str | None = None  # the fingerprint that an earlier probe saw; `login.known_host` outranks it
    verified: bool = False
    shim_command: str = "/opt/kpssh/kpssh-shim"
    trusted_signers: tuple[str, ...] = ()
    generation: int = 0  # of the spec: an edit ends the pause after a failed dial


@dataclass(frozen=True)
class Phase:
    """One run of one script. In Verified mode, `reboot` and `poweroff` are signed like any other."""

    name: str
    script: str
    env: Mapping[str, str] = field(repr=False)
    timeout: float
    fence: str  # the SSHHost's UID: the host remembers the last epoch under this name. Empty is no fence
    epoch: int
    signature: str | None = None
    secrets: tuple[str, ...] = field(default=(), repr=False)  # values to keep out of errors


@dataclass(frozen=True)
class Kubelet:
    """A systemd unit that runs a kubelet."""

    unit: str
    active: bool  # also while it is starting or restarting
    enabled: bool | None


@dataclass(frozen=True)
class Work:
    """Something that a person is doing on a host, and that a halt or a reboot would end."""

    kind: Literal["LoggedIn", "Inhibited", "PackageManager"]
    holder: str  # as a clause, such as "alice is logged in on pts/0"
    is_phase: bool = False  # it is a script of kpssh's own, and no person


@dataclass(frozen=True)
class LastPhase:
    """The last `join` or `leave` that began on a host, by its own record."""

    name: str
    fence: str
    epoch: int


@dataclass(frozen=True)
class Facts:
    """What a probe saw. A field is None where the host, or an older shim, does not say."""

    cpus: int
    memory: int  # bytes
    arch: str  # as Kubernetes names it
    fingerprint: str
    kubelets: tuple[Kubelet, ...] = ()  # only those that are active or enabled
    boot_id: str | None = None
    kubelet_server: str | None = None  # the API URL in the running kubelet's kubeconfig
    memory_cgroup: bool | None = None
    clock: float | None = None  # the host's Unix time
    work: tuple[Work, ...] = ()
    identity: Identity | None = None
    macs: tuple[str, ...] = ()  # the permanent addresses of all its interfaces
    link_mac: str | None = None  # the address that its frames to us carry, which a switch learns
    unarmed: tuple[str, ...] = ()  # the addresses of the cards on which Wake-on-LAN is off
    uptime: float | None = None  # seconds since its init process started
    stopping: bool | None = None  # a shutdown is under way
    reboot_required: bool | None = None  # a shim that does not say also lacks `fetch` and `maintain`
    disk: int | None = None  # bytes of the file system under /var/lib
    hostname: str | None = None
    login_stamp: int | None = None  # changes with the files that decide who may log in
    last_phase: LastPhase | None = None
    certificate: tuple[datetime, datetime] | None = (
        None  # when the kubelet's client certificate begins and ends
    )
