"""Whether a running kubelet is kpssh's own, or someone else's and so never to be touched."""

import ipaddress
from urllib.parse import urlsplit

from kpssh.api import names
from kpssh.api.adoption import EKS_HYBRID, WORKER_UNITS, why_not_adoptable
from kpssh.api.attribution import is_ours
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.ssh import Facts, SSHError


class ForeignKubelet(SSHError):
    """The host runs a kubelet that kpssh did not start."""


class AdoptionRefused(ForeignKubelet):
    """The host asks to be adopted, and may not be."""


class AdoptionPending(ForeignKubelet):
    """The host may be adopted, and the provider has yet to do that."""


def foreign_kubelet(
    host: SSHHost, facts: Facts, nodes: list[Node], namesake: Node | None = None
) -> ForeignKubelet | None:
    """Returns an error if someone else's kubelet runs. `nodes` comes from `Caches.nodes_like`, and
    `namesake` is the Node that has the host's name."""
    units = [kubelet.unit for kubelet in facts.kubelets if kubelet.active]
    if host.adopted:
        if not (namesake and is_ours(namesake, host)):
            return adoption_verdict(host, facts, namesake)
        nodes = [*nodes, namesake]
    if not units or not (evidence := _evidence(host, facts, nodes)):
        return None
    if host.spec.adoption == names.DELETE_NODE:
        return adoption_verdict(host, facts, namesake)
    return ForeignKubelet(
        f"{' and '.join(units)} runs on {host.name}, and {evidence}. kpssh leaves the host alone; "
        f"to give it to the pool, run `systemctl disable --now {' '.join(units)}` there, "
        "or to keep its Node, remove this host and run `kpssh host adopt NODE`"
    )


def adoption_verdict(host: SSHHost, facts: Facts, node: Node | None) -> AdoptionPending | AdoptionRefused:
    if node is None:
        return AdoptionRefused(f"there is no Node {host.name}; restart its kubelet, which registers it again")
    if why := why_not_adoptable(node, host.key) or _why_not_its_machine(host, facts, node):
        return AdoptionRefused(f"Node {node.name} is not adopted, because {why}")
    return AdoptionPending(f"the provider has yet to adopt Node {node.name}")


def _why_not_its_machine(host: SSHHost, facts: Facts, node: Node) -> str | None:
    if facts.boot_id is None:
        return "its shim reports no boot id; run the script of `kpssh host harden` there again"
    if facts.boot_id != node.boot_id:
        return (
            f"{host.spec.address} leads to a different machine ({facts.hostname}), whose boot id is not the "
            "Node's; give the right address"
        )
    if len(facts.kubelets) != 1 or (unit := facts.kubelets[0]).unit not in WORKER_UNITS:
        found = " and ".join(each.unit for each in facts.kubelets) or "a unit that kpssh does not know"
        return (
            f"its kubelet is run by {found}; kpssh adopts a worker that has one of {', '.join(WORKER_UNITS)}"
        )
    if not unit.enabled:
        return f"{unit.unit} would not start at boot; run `systemctl enable {unit.unit}` there"
    if host.adopted == node.spec.provider_id.startswith(EKS_HYBRID):
        return "spec.adoption must be DeleteNode for an EKS Hybrid Node, and KeepNode for any other"
    return None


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
    # Narrower than `is_loopback`: a kubelet that dials 0.0.0.0 serves a cluster on its own machine.
    try:
        local = ipaddress.ip_address(name).is_loopback
    except ValueError:
        local = name == "localhost"
    return None if local else (name, port)
