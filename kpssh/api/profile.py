"""SSHJoinProfile: the scripts that join a host and make it leave."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from kpssh.api import names
from kpssh.api.base import Model, Resource, digest
from kpssh.api.host import SSHHost
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.values.duration import Duration, seconds

PhaseName = Literal[
    "fetch", "install", "join", "leave", "maintain", "reboot", "poweroff", "suspend", "uninstall"
]
PHASES: tuple[PhaseName, ...] = get_args(PhaseName)

Script = Annotated[str, Field(max_length=256 * 1024)]
Signature = Annotated[str, Field(max_length=16 * 1024)]


class Scripts(Model):
    fetch: Script | None = None
    """Runs on a joined host before it is drained for an upgrade. It downloads and checks what `install`
    will need, and changes nothing that is in use."""
    install: Script | None = None
    """Runs when the host lacks this version of the profile, or the vars have changed."""
    join: Annotated[Script, Field(min_length=1)]
    """Runs for every claim."""
    leave: Annotated[Script, Field(min_length=1)]
    """Runs on every release. It must disable the kubelet, so that a reboot does not rejoin."""
    maintain: Script | None = None
    """Updates a host that runs no pods. To ask for a reboot, it creates `/run/reboot-required`."""
    reboot: Script | None = None
    """Schedules a reboot and returns."""
    poweroff: Script | None = None
    """Halts the host before its power is cut. In Raw mode the default is a systemd poweroff."""
    suspend: Script | None = None
    """Schedules a suspend to RAM and returns. In Raw mode the default is systemd's."""
    uninstall: Script | None = None
    """Runs only when a user asks."""


class Signatures(Model):
    fetch: Signature | None = None
    install: Signature | None = None
    join: Signature | None = None
    leave: Signature | None = None
    maintain: Signature | None = None
    reboot: Signature | None = None
    poweroff: Signature | None = None
    suspend: Signature | None = None
    uninstall: Signature | None = None


class Timeouts(Model):
    fetch: Duration = "10m"
    install: Duration = "10m"
    join: Duration = "5m"
    leave: Duration = "3m"
    maintain: Duration = "1h"
    reboot: Duration = "1m"
    poweroff: Duration = "1m"
    suspend: Duration = "1m"
    uninstall: Duration = "10m"


class ProfileSpec(Model):
    version: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,63}$")] = "1"
    """A new version runs `install` again and rolls the nodes. Editing a script alone rolls nothing."""
    scripts: Scripts
    """Idempotent bash, run as root."""
    signatures: Signatures = Signatures()
    """An SSHSIG signature of each script, for hosts in Verified mode."""
    timeouts: Timeouts = Timeouts()
    """A phase past its timeout is killed on the host. `0s` is the default."""


class SSHJoinProfile(Resource):
    """The scripts that install, join and leave."""

    API_VERSION = names.API_VERSION
    KIND = "SSHJoinProfile"
    PLURAL = "sshjoinprofiles"

    spec: ProfileSpec

    @property
    def release(self) -> str:
        """What `installedProfile` and a claim's `imageID` hold."""
        return f"{self.name}@{self.spec.version}"

    def script(self, phase: PhaseName) -> str | None:
        return getattr(self.spec.scripts, phase) or None

    def signature(self, phase: PhaseName) -> str | None:
        return getattr(self.spec.signatures, phase) or None

    def timeout(self, phase: PhaseName) -> float:
        return seconds(getattr(self.spec.timeouts, phase)) or seconds(getattr(Timeouts(), phase))

    def edition(self, node_class: SSHNodeClass) -> str:
        """A digest that changes with every edit of this profile or of the class."""
        generations = self.metadata.generation, node_class.metadata.generation
        return digest([self.release, node_class.vars_digest, *generations])

    def is_installed(self, host: SSHHost, node_class: SSHNodeClass) -> bool:
        """Whether `install` can be skipped. karpenter-provider-ssh recorded no vars, so a missing digest
        matches."""
        release, vars_digest = host.status.installed_profile, host.status.installed_vars
        return release == self.release and vars_digest in (None, node_class.vars_digest)
