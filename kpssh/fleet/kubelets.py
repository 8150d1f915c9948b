"""Whether a running kubelet is kpssh's own, or someone else's and so never to be touched."""

import ipaddress
from urllib.parse import urlsplit

from kpssh.api.attribution import is_ours
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.ssh import Facts, SSHError


class ForeignKubelet(SSHError):
    """The host runs a kubelet that kpssh did not start."""


def foreign_kubelet(host: SSHHost, facts: Facts, nodes: list[Node]) -> ForeignKubelet | None:
    """Returns an error if someone else's kubelet runs. `nodes` comes from `Caches.nodes_like`."""
    units = [kubelet.unit for kubelet in facts.kubelets if kubelet.active]
    if not units or not (evidence := _evidence(host, facts, nodes)):
        return None
    return ForeignKubelet(
        f"{' and '.join(units)} runs on {host.name}, and {evidence}. kpssh leaves the host alone; "
        f"to give it to the pool, run `systemctl disable --now {' '.join(units)}` there"
    )


def _evidence(host: SSHHost, facts: Facts, nodes: list[Node]) -> str | None:
    booted = [node for node in nodes if facts.boot_id and node.boot_id == facts.boot_id]
    # The probe may not have recorded this boot yet.
    host = host.but(status=host.status.but(observed_boot_id=facts.boot_id))
    if booted:
        ours = any(is_ours(node, host) for node in booted)
        return None if ours else f"its Node {booted[0].name} is not kpssh's"
    record = host.status.membership or host.status.last_membership
    if record and _is_elsewhere(facts.kubelet_server, record.servers):
        return f"it serves the cluster at {facts.kubelet_server}"
    if host.status.membership or any(is_ours(node, host) for node in nodes):
        return None
    return "kpssh has no record of starting it"


def _is_elsewhere(server: str | None, ours: tuple[str, ...]) -> bool:
    if not server or not ours or (place := _place(server)) is None:
        return False
    return place not in map(_place, ours)


def _place(url: str) -> tuple[str, int] | None:
    """A URL's host and port, or None if invalid or loopback: k3s and RKE2 proxy every cluster there."""
    try:
        parts = urlsplit(url)
        name, port = parts.hostname or "localhost", parts.port or 443
    except ValueError:
        return None
    try:
        local = ipaddress.ip_address(name).is_loopback
    except ValueError:
        local = name == "localhost"
    return None if local else (name, port)
