"""What one attempt to reach a host showed, and what that means. All four processes judge hosts here."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kpssh.api.core import Node
from kpssh.api.host import HostStatus, SSHHost
from kpssh.fleet.kubelets import ForeignKubelet, foreign_kubelet
from kpssh.ssh import Facts, SSHError, Work
from kpssh.ssh import Presence as Presence

# The seconds by which a host's clock may be wrong. Kubernetes backdates certificates by five minutes.
MOST_SKEW = 120
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_KPSSH_ITSELF = Work("Inhibited", "kpssh itself runs on it")


@dataclass(frozen=True)
class Observation:
    presence: Presence
    began: float  # both by the event loop's clock
    ended: float
    facts: Facts | None = None  # if and only if it is LOGGED_IN
    error: SSHError | None = None  # why there are no facts

    @property
    def running(self) -> bool:
        return self.presence not in (Presence.SILENT, Presence.UNKNOWN)

    @property
    def silent(self) -> bool:
        return self.presence is Presence.SILENT

    def require_facts(self) -> Facts:
        """Returns the facts, or raises the error that prevented the login."""
        if self.facts is None:
            raise self.error or SSHError("the host gave no facts")
        return self.facts


class IdentityConflict(SSHError):
    """The machine at this SSHHost's address may be a different one, or may belong to another SSHHost."""


@dataclass(frozen=True)
class Verdict:
    conflict: IdentityConflict | None = None
    foreign: ForeignKubelet | None = None
    kubelets: tuple[str, ...] = ()  # the units that run one, ours or not
    work: tuple[Work, ...] = ()


def judge(
    host: SSHHost,
    seen: Observation,
    nodes: list[Node],
    peers: Iterable[SSHHost],
    namesake: Node | None = None,
) -> Verdict:
    """`nodes` are the Nodes that may be this host's, and `peers` the hosts that may be the same machine."""
    conflict = identity_conflict(host.but(status=with_identity(host, seen)), peers)
    if (facts := seen.facts) is None:
        return Verdict(conflict)
    kubelets = tuple(kubelet.unit for kubelet in facts.kubelets if kubelet.active)
    own = (_KPSSH_ITSELF,) if facts.boot_id and facts.boot_id == own_boot_id() else ()
    return Verdict(conflict, foreign_kubelet(host, facts, nodes, namesake), kubelets, (*own, *facts.work))


@cache
def own_boot_id() -> str | None:
    """The boot id of the machine that runs this process. None in a pod, which a drain would move."""
    is_tied = "KUBERNETES_SERVICE_HOST" not in os.environ and _BOOT_ID.exists()
    return _BOOT_ID.read_text().strip() if is_tied else None


def with_identity(host: SSHHost, seen: Observation) -> HostStatus:
    """Pins the first machine seen at the address, and records any other one while it answers there."""
    status = host.status
    if (facts := seen.facts) is None:
        return status.but(stranger=None) if seen.silent and status.stranger else status
    if facts.identity and status.identity and not status.identity.matches(facts.identity):
        return status.but(stranger=facts.identity)
    identity = status.identity or facts.identity
    return status.but(identity=identity, stranger=None, observed_boot_id=facts.boot_id)


def identity_conflict(host: SSHHost, peers: Iterable[SSHHost]) -> IdentityConflict | None:
    own = host.status
    if own.stranger:
        return IdentityConflict(
            f"another machine answers at {host.spec.address} ({own.stranger}, not {own.identity}); give "
            "each machine a fixed address, or clear status.identity if you have replaced this one"
        )
    for peer in peers:
        if peer.uid == host.uid:
            continue
        if own.identity and own.identity.matches(peer.status.stranger):
            return IdentityConflict(
                f"its machine answers at the address of host {peer.name}; give each machine a fixed address"
            )
        # While another machine answers at the peer's address, the peer's boot id is out of date.
        boot_id = None if peer.status.stranger else peer.status.observed_boot_id
        if boot_id and boot_id == own.observed_boot_id:
            return IdentityConflict(f"SSHHost {peer.name} is the same machine; delete one of the two")
    return None
