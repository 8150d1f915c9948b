"""Workers that someone else has joined, and their adoption as GitOps would declare it."""

from kpssh.api import names
from kpssh.api.core import Node
from kpssh.api.karpenter import NodePool
from kpssh.lab import manifests
from kpssh.profiles import shipped
from tests.support.api import eventually
from tests.support.cluster import merged


def add_worker(cluster, name, labels=None, taints=None, unit="kubelet", provider_id="", **behaviour):
    """A simulated machine with a Ready Node of its own name. kpssh knows nothing of it."""
    cluster.sim.add([name], **{"cpus": 2} | behaviour)
    cluster.sim.join_by_hand(name, unit, provider_id)
    eventually(lambda: (node := cluster.get(Node, name)) and node.ready and not node.spec.taints)
    cluster.patch(Node, name, {"metadata": {"labels": labels or {}}, "spec": {"taints": taints}})
    return name


def pool_manifests(after="1s", **spec):
    named = {"name": names.EXISTING}
    node_class = manifests.manifest(
        names.API_VERSION, "SSHNodeClass", names.EXISTING, spec={"joinProfileRef": named}
    )
    template = {"spec": {"nodeClassRef": named, "taints": None}}
    changes = {
        "template": template,
        "disruption": {"consolidateAfter": after, "budgets": [{"nodes": "100%"}]},
    }
    pool = merged(
        manifests.node_pool(), {"metadata": named, "spec": merged(changes, spec) | {"template": template}}
    )
    return [shipped.manifest(names.EXISTING), node_class, pool]


def host_manifest(cluster, name, machine=None, **spec):
    state = cluster.sim.state(machine or name)
    own = {"adoption": names.KEEP_NODE, "capacity": None} | spec
    return merged(manifests.host(name, state["address"], state["port"]), {"spec": own})


def adopt(cluster, *workers, after="1s", **spec):
    if not cluster.get(NodePool, names.EXISTING):
        cluster.apply(*pool_manifests(after))
    cluster.apply(*(host_manifest(cluster, name, **spec) for name in workers))


def wait_in_service(cluster, name, timeout=60):
    """Returns its claim."""

    def serves():
        node, host = cluster.get(Node, name), cluster.host(name)
        claims = [each for each in cluster.claims() if host.serves(each) and each.status.holds("Ready")]
        assert claims and node.ready and not node.spec.unschedulable, (host.status, node.spec)
        return claims[0]

    return eventually(serves, timeout)


def wait_out(cluster, name, timeout=60):
    """Returns its dormant Node."""
    eventually(lambda: cluster.get(Node, name).dormant and not cluster.host(name).status.membership, timeout)
    eventually(lambda: all(claim.host_name != name for claim in cluster.claims()))
    return cluster.get(Node, name)


def as_its_owner_left_it(node):
    """All that a release must restore."""
    meta, spec = node.metadata, node.spec
    return (
        meta.uid,
        meta.labels,
        meta.annotations,
        meta.finalizers,
        meta.owner_references,
        spec,
        node.status.allocatable,
    )


def wait_released(cluster, before, timeout=60):
    def released():
        node, host = cluster.get(Node, before.name), cluster.host(before.name)
        assert as_its_owner_left_it(node) == as_its_owner_left_it(before) and node.ready
        assert not (host and host.metadata.finalizers) and all(
            c.host_name != before.name for c in cluster.claims()
        )
        return True

    eventually(released, timeout)
