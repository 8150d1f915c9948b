"""Which Nodes may be adopted. `assess`, `host adopt` and the running processes all ask here."""

from collections.abc import Iterable

from kpssh.api import attribution, names
from kpssh.api.core import Node
from kpssh.api.pod import Pod

WORKER_UNITS = ("kubelet", "k3s-agent", "rke2-agent", "k0sworker")
EKS_HYBRID = "eks-hybrid://"

_CONTROL_PLANE = (
    *(f"node-role.kubernetes.io/{role}" for role in ("control-plane", "controlplane", "master", "etcd")),
    "node.kubernetes.io/microk8s-controlplane",
)
# A Node that has registered again lacks its role label, but still has the static pods with these components.
_COMPONENTS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
# A label, annotation or taint, and who puts it on the Nodes that it would replace or remove.
_OTHER_MANAGERS = {
    names.NODE_POOL: "Karpenter",
    "karpenter.sh/provisioner-name": "Karpenter",
    "DeletionCandidateOfClusterAutoscaler": "cluster-autoscaler",
    "ToBeDeletedByClusterAutoscaler": "cluster-autoscaler",
    "hcloud/node-group": "cluster-autoscaler",
    "cluster.x-k8s.io/owner-kind": "Cluster API",
    "machine.openshift.io/machine": "OpenShift's Machine API",
    "eks.amazonaws.com/nodegroup": "an EKS node group",
    "alpha.eksctl.io/nodegroup-name": "an EKS node group",
    "cloud.google.com/gke-nodepool": "a GKE node pool",
    "kubernetes.azure.com/agentpool": "an AKS node pool",
    "doks.digitalocean.com/node-pool": "a DigitalOcean node pool",
}


def is_control_plane(pod: Pod) -> bool:
    return pod.labels.get("component") in _COMPONENTS and pod.owned_by("Node")


def on_node(pods: Iterable[Pod], node: Node) -> list[Pod]:
    return [pod for pod in pods if pod.spec.node_name == node.name]


def why_not_a_worker(node: Node, pods: Iterable[Pod]) -> str | None:
    """Why kpssh must never drain this Node or switch its machine off. `pods` are the Node's own."""
    keys = {*node.labels, *node.annotations, *(taint.key for taint in node.spec.taints)}
    if role := next((key for key in _CONTROL_PLANE if key in keys), None):
        return f"it runs {'etcd' if role.endswith('etcd') else 'the control plane'}"
    if pod := next(filter(is_control_plane, pods), None):
        return f"it runs the control plane (pod {pod.key})"
    if names.NODE_CLASS not in node.labels:
        if mark := next((key for key in _OTHER_MANAGERS if key in keys), None):
            return f"it belongs to {_OTHER_MANAGERS[mark]} (it has {mark})"
        if node.labels.get(names.EKS_COMPUTE_TYPE, "hybrid") != "hybrid":
            return "it belongs to EKS"
    if (system := node.labels.get(names.OS, "linux")) != "linux":
        return f"it runs {system}, and kpssh manages only Linux"
    return None


def why_not_adoptable(node: Node, host_key: str, pods: Iterable[Pod] = ()) -> str | None:
    """`host_key` is the key of the SSHHost that would adopt the Node."""
    if why := why_not_a_worker(node, pods):
        return why
    if len(node.name) > 63:
        return "its name is longer than the 63 characters that a host's may have"
    if names.ADOPTED in node.annotations:
        owner = attribution.named_host(node)
        return None if owner == host_key else f"SSHHost {owner} has adopted it"
    if names.MANAGED in node.labels or node.spec.provider_id.startswith(names.PROVIDER_SCHEME):
        return "kpssh has joined it, and manages it already"
    if node.deleting:
        return "it is being deleted"
    if node.spec.provider_id.startswith(EKS_HYBRID) and not node.name.startswith("mi-"):
        return "it is an EKS Hybrid Node that does not use SSM, so kpssh could not join it again"
    return None if node.ready else "it is not Ready"
