"""Faults of kpssh's processes and the control plane, and what users do to the cluster's objects.

Each returns what mends it, if anything must.
"""

import signal

from kpssh.api import names
from kpssh.api.core import Node, Secret
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim, NodePool
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.api.profile import SSHJoinProfile
from kpssh.lab import manifests
from tests.chaos.evidence import CORDON, TWIN
from tests.chaos.world import RELEASED, USER
from tests.support import accidents
from tests.support.api import collection
from tests.support.cluster import container, pod_manifest

ODD_PODS = (
    {"tolerations": [{"key": f"a{each}", "operator": "Exists"} for each in range(3000)]},
    container("true", resources={"requests": {"memory": "1e102"}}),
    container("true", resources={"requests": {"cpu": "1n"}}),
    {"terminationGracePeriodSeconds": 2**62},
)


def kill_process(world, rng):
    index = rng.randrange(len(world.processes))
    if not (process := world.processes[index]).running:
        return None
    process.signal(rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
    return lambda: world.processes[index] is process and world.restart(index)


def freeze_process(world, rng):
    (process := rng.choice(world.processes)).signal(signal.SIGSTOP)
    return lambda: process.signal(signal.SIGCONT)


def restart_api_server(world, rng):
    world.lab.restart_apiserver()
    world.lab.restart_clients()


def throttle(world, rng):
    return accidents.throttle(world.cluster, world.new_name("jail"), USER)


def break_writes(world, rng):
    resource = rng.choice(["sshhosts/status", "nodeclaims", "nodeclaims/status", "pods/eviction"])
    return accidents.break_writes(world.cluster, world.new_name("dead"), resource)


def restore_etcd(world, rng):
    """The backup is taken now, and restored when the fault ends."""
    accidents.back_up_etcd(world.lab, backup := world.logs / world.new_name("backup"))

    def restore():
        mended = world.upset(None, "restore")
        accidents.restore_etcd(world.lab, backup)
        world.tidy()
        mended()

    return restore


def restore_without_status(world, rng):
    """As Velero does before kpssh's own pods are back: the hosts get new UIDs, and no status."""
    for process in world.processes:
        process.kill()
    for host in rng.sample(world.hosts, len(world.hosts) // 2):
        if (found := world.cluster.host(host)) and not found.deleting:
            mended = world.upset(host, "status lost")
            world.cluster.delete(SSHHost, host, force=True)
            world.add_host(host)
            if (claim := found.status.claim_ref) and world.cluster.get(NodeClaim, claim.name):
                world.cluster.patch(NodeClaim, claim.name, {"status": None})
            mended()
    for index in range(len(world.processes)):
        world.restart(index)


def add_odd_pod(world, rng):
    world.cluster.add_pod(name := world.new_name("odd"), labels={"app": "odd"}, **rng.choice(ODD_PODS))
    return lambda: world.cluster.delete(Pod, name, force=True)


def run_job(world, rng):
    spec = pod_manifest("", "100m", restartPolicy="Never", terminationGracePeriodSeconds=1)["spec"]
    body = {"template": {"metadata": {"labels": {"app": "job"}}, "spec": spec}}
    world.cluster.apply(
        manifests.manifest("batch/v1", "Job", name := world.new_name("job"), "default", spec=body)
    )
    url = f"{collection('batch/v1', 'Job')}/{name}"
    return lambda: world.cluster.request("DELETE", url, {"propagationPolicy": "Background"})


def _some_node(world, rng):
    nodes = [node for node in world.cluster.nodes() if node.metadata.finalizers or node.adopted]
    return rng.choice(nodes) if nodes else None


def add_local_volume(world, rng):
    """If its Node is not on the way out once the volume is there, kpssh may never delete that Node."""
    if not (node := _some_node(world, rng)):
        return None
    world.cluster.add_volume(name := world.new_name("volume"), node.labels.get(names.HOSTNAME, node.name))
    stays = (now := world.cluster.get(Node, node.name)) and not now.has_taint(names.DISRUPTED)
    ended = world.upset(node.name, "volume") if stays and not now.spec.unschedulable else lambda: None

    def remove():
        ended()
        for kind in ("PersistentVolumeClaim", "PersistentVolume"):
            world.cluster.delete_path(f"{collection('v1', kind)}/{name}", force=True)

    return remove


def cordon_node(world, rng):
    if not (node := _some_node(world, rng)) or node.spec.unschedulable or names.CORDONED in node.annotations:
        return None
    meta = {"annotations": {CORDON: "true"}, "resourceVersion": node.metadata.resource_version}
    world.cluster.patch(Node, node.name, {"metadata": meta, "spec": {"unschedulable": True}})

    def undo():
        ended = world.upset(node.name, "uncordon")
        try:
            world.uncordon(node.name)
        finally:
            ended()

    return undo


def uncordon_worker(world, rng):
    """As the owner of a sleeping worker does, who may also press its power button."""
    node = world.cluster.get(Node, rng.choice(sorted(world.workers)))
    if node and node.kept and node.cordoned_by_us:
        ended = world.upset(node.name, "uncordon")
        try:
            meta = {"resourceVersion": node.metadata.resource_version}
            world.cluster.patch(Node, node.name, {"metadata": meta, "spec": {"unschedulable": None}})
        finally:
            ended()


def park_host(world, rng):
    host = rng.choice(world.hosts)
    if not (found := world.cluster.host(host)) or names.MAINTENANCE in found.annotations:
        return None
    world.cluster.annotate(SSHHost, host, {names.MAINTENANCE: "chaos"})
    return lambda: world.cluster.annotate(SSHHost, host, {names.MAINTENANCE: None})


def request_power(world, rng):
    host, request = rng.choice(world.switched), rng.choice(["sleep", "wake"])
    ended = world.upset(host, "drain") if request == "sleep" else lambda: None
    world.rack.ask(request, host)
    return lambda: (world.rack.ask(None, host), ended())


def edit_host(world, rng):
    host, edit = rng.choice(world.hosts), str(rng.randrange(10**6))
    spec = {"shimCommand": f"/opt/{edit}"} if host in world.workers else {"nodeLabels": {"edit": edit}}
    world.cluster.patch(SSHHost, host, {"spec": spec})


def edit_class(world, rng):
    world.cluster.patch(SSHNodeClass, "lab", {"spec": {"vars": {"edit": str(rng.randrange(3))}}})


def cross_outlets(world, rng):
    pair = rng.sample(world.switched, 2)

    def plug(hosts):
        for host, other in zip(pair, hosts, strict=True):
            if world.cluster.host(host):
                world.rack.set(host, outlet=world.specs[other]["power"]["outlet"])

    plug(pair[::-1])
    return lambda: plug(pair)


def register_twice(world, rng):
    mended = world.upset(host := rng.choice(world.hosts), "identity")
    world.add_host(
        host + TWIN,
        {key: value for key, value in world.specs[host].items() if key not in ("power", "adoption")},
    )
    return lambda: (world.cluster.delete(SSHHost, host + TWIN), mended())


def delete_claim(world, rng):
    if claims := world.cluster.claims():
        ended = world.upset((claim := rng.choice(claims)).host_name, "drain")
        world.cluster.delete(NodeClaim, claim.name, force=rng.random() < 0.4)
        ended()
        if claim.host_name in world.workers:
            return lambda: world.cluster.annotate(SSHHost, claim.host_name, {RELEASED: None})
    return None


def delete_node(world, rng):
    if node := _some_node(world, rng):
        ended = world.upset(node.annotations.get(names.HOST), "drain")
        world.cluster.delete(Node, node.name)
        ended()
        if node.adopted:
            return lambda: world.register_again(node.name)
    return None


def delete_host(world, rng):
    ended = world.upset(host := rng.choice(world.hosts), "drain")
    world.cluster.delete(SSHHost, host)
    ended()
    return lambda: world.cluster.host(host) or world.add_host(host)


def delete_configuration(world, rng):
    ordinary = (NodePool, "lab"), (SSHJoinProfile, manifests.PROFILE), (Secret, "join")
    model, name = rng.choice([*ordinary, (NodePool, names.EXISTING), (SSHJoinProfile, names.EXISTING)])
    ended = world.upset(None, "drain") if model is NodePool else lambda: None
    world.cluster.delete(model, name)
    return lambda: (ended(), world.add_pool())
