"""What the groups of common Kubernetes playbooks say about a host."""

from collections.abc import Collection

BASTION = "a bastion"
# Kubespray's variables, and the fields that they set.
KUBESPRAY_FIELDS = {"ip": "node_address", "kube_override_hostname": "name"}
_CONTROL_PLANE = {
    *("kube_control_plane", "kube_controlplane", "kube_master", "etcd"),
    *("masters", "control_plane", "controlplane", "rke2_servers", "k3s_server"),
}
# These mean the control plane only in the inventories of k3s-ansible.
_OF_K3S = {"server", "master"}


def is_kubespray(groups: Collection[str]) -> bool:
    return "kube_node" in groups or "kube-node" in groups


def why_no_worker(alias: str, own_groups: Collection[str], groups: Collection[str]) -> str | None:
    own = {each.replace("-", "_") for each in own_groups}
    if "bastion" in own or (alias == "bastion" and is_kubespray(groups)):
        return BASTION
    if own & _CONTROL_PLANE or (own & _OF_K3S and "k3s_cluster" in groups):
        return "part of the control plane"
    return None
