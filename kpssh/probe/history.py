"""Adds to a host's status what a restore of etcd has lost, or another controller never wrote."""

from datetime import datetime

from kpssh.api import attribution, names
from kpssh.api.core import Node
from kpssh.api.host import HISTORY_LOST, HostStatus, SSHHost
from kpssh.ssh import Facts


def caught_up(host: SSHHost, facts: Facts, nodes: list[Node], now: datetime) -> HostStatus:
    """The status with the membership that the host shows. The reaper ends one that has no claim."""
    status, last = host.status, facts.last_phase
    if attribution.forgotten_node(host, (node for node in nodes if attribution.is_ours(node, host))):
        return status
    if last and last.fence == host.uid and last.epoch > status.epoch:
        status = status.but(epoch=last.epoch)
        if last.name == "join" and not status.membership:
            lost = attribution.membership_of(host).but(
                node_name="", node_uid=None, boot_id=None, joined_at=now
            )
            status = status.but(membership=lost)
        message = f"`{last.name}` has run on it since the last phase that its status records"
        return status.with_condition(HISTORY_LOST, True, now, message=message) if status.claim_ref else status
    return _inherited(host, facts, nodes)


def _inherited(host: SSHHost, facts: Facts, nodes: list[Node]) -> HostStatus:
    """At our first look, a kubelet on a host that karpenter-provider-ssh has installed counts as ours."""
    status = host.status
    if host.spec.adoption or not (status.installed_profile and attribution.is_blank(host)):
        return status
    membership = attribution.membership_of(host)
    booted = [node for node in nodes if facts.boot_id and node.boot_id == facts.boot_id]
    is_theirs = all(names.NODE_CLASS in node.labels or attribution.is_ours(node, host) for node in booted)
    if is_theirs and [each.unit for each in facts.kubelets if each.active] == ["kubelet"]:
        return status.but(membership=attribution.with_node(membership, booted[0]) if booted else membership)
    return status.but(last_membership=membership)
