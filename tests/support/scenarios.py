"""Random fleets and pending pods that can all be placed, though not by taking one pod at a time."""

from dataclasses import dataclass, field

from kpssh.api import names
from kpssh.api.manifests.reading import Document
from kpssh.lab.manifests import manifest
from kpssh.planner.offline.assemble import assemble
from kpssh.planner.offline.objects import Objects
from kpssh.planner.plan import plan
from tests.support import builders as b
from tests.support.constraints import GPU


@dataclass
class Scenario:
    hosts: list
    pods: list
    others: list = field(default_factory=list)
    """The manifests that a cluster would hold besides."""
    requirements: list = field(default_factory=list)
    most_launches: int = 99

    def plan(self):
        own = [*self.hosts, b.node_class(nodeNaming="Host"), b.pool(requirements=self.requirements)]
        dumped = [{"apiVersion": each.API_VERSION, "kind": each.KIND, **each.dump()} for each in own]
        documents = (Document("scenario", each) for each in (*dumped, *self.others, *self.pods))
        return plan(assemble(Objects(documents), b.NOW))


def pods(app, count, cpu, limits=None, **spec):
    container = {
        "name": "main",
        "image": "lab.local/pause:1",
        "resources": {"requests": {"cpu": cpu}, "limits": limits or {}},
    }
    made = [
        manifest("v1", "Pod", f"{app}-{n}", "default", spec={"containers": [container], **spec})
        for n in range(count)
    ]
    return [each | {"metadata": each["metadata"] | {"labels": {"app": app}}} for each in made]


def volume(name, source, *modes):
    common = {"accessModes": list(modes), "storageClassName": ""}
    spec = {"capacity": {"storage": "1Gi"}, "claimRef": {"namespace": "default", "name": name}, **source}
    claim = {"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}}
    return [
        manifest("v1", "PersistentVolume", name, spec=common | spec),
        manifest("v1", "PersistentVolumeClaim", name, "default", spec=common | claim),
    ]


def mounting(*claims):
    return [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims]


def followers(random):
    """A chain of pods that must be near each other. Only the last of them needs the one special host."""
    key, need = (
        random.choice((names.HOSTNAME, names.ZONE)),
        random.choice(("device", "volume", "label", "room")),
    )
    hosts = [
        b.host(f"small-{n}", random.choice((2, 3)), node_labels={names.ZONE: f"z{n}"})
        for n in range(random.randint(1, 3))
    ]
    extra = {GPU: 1} if need == "device" else None
    hosts.append(b.host("special", 8, extra=extra, node_labels={names.ZONE: "far", "disk": "ssd"}))
    depth, others = random.randint(1, 3), []
    chain = pods("link-0", 1, "200m")
    for link in range(1, depth):
        chain += pods(f"link-{link}", 1, "200m", affinity=b.near(b.term(f"link-{link - 1}", key)))
    last = {"affinity": b.near(b.term(f"link-{depth - 1}", key))}
    if need == "volume":
        term = {"matchExpressions": [b.expression(names.HOSTNAME, "In", "special")]}
        local = {"local": {"path": "/data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
        others, last["volumes"] = volume("local", local, "ReadWriteOnce"), mounting("local")
    last |= {"nodeSelector": {"disk": "ssd"}} if need == "label" else {}
    chain += pods("last", random.randint(4, 6) if need == "room" else 1, "1", extra and {GPU: "1"}, **last)
    return Scenario(hosts, chain, others, most_launches=1)


def uneven_spread(random):
    key, large = random.choice((names.HOSTNAME, names.ZONE)), random.randint(2, 3)
    sizes = [16] * large + [random.choice((2, 4)) for _ in range(random.randint(1, 3))]
    random.shuffle(sizes)
    hosts = [b.host(f"host-{n}", cpu, node_labels={names.ZONE: f"z{n}"}) for n, cpu in enumerate(sizes)]
    rules = [b.spread("web", key, random.choice((1, 2)))]
    return Scenario(
        hosts, pods("web", large * random.randint(7, 9), "1500m", topologySpreadConstraints=rules)
    )


def chosen_labels(random):
    keys, tenants = ["team", "project", "stage"][: random.randint(2, 3)], random.randint(9, 12)
    low = random.randint(5, 60)
    between = b.node_affinity(
        [b.expression("gen", "Gt", str(low)), b.expression("gen", "Lt", str(low + random.randint(2, 9)))]
    )
    requirements = [b.expression(key, "Exists") for key in keys]
    requirements += [b.expression("gen", "Gt", "1"), b.expression("gen", "Lt", "100")]
    wishes = [
        pod
        for n in range(tenants)
        for pod in pods(f"t{n}", 1, "100m", nodeSelector=dict.fromkeys(keys, f"t{n}"))
    ]
    hosts = [b.host(f"host-{n}") for n in range(tenants + 1)]
    return Scenario(hosts, wishes + pods("ranged", 1, "100m", affinity=between), requirements=requirements)


def shared_volumes(random):
    limit = random.randint(1, 3)
    room = {"cpu": "8", "memory": "8Gi", "pods": "110"}
    node = manifest(
        "v1", "Node", "present", status={"capacity": room, "allocatable": room, "conditions": [b.READY]}
    )
    drivers = [{"name": "csi.example.org", "nodeID": "present", "allocatable": {"count": limit}}]
    others, users = [node, manifest("storage.k8s.io/v1", "CSINode", "present", spec={"drivers": drivers})], []
    claims = limit + random.randint(0, 1)
    for n in range(claims):
        others += volume(
            f"shared-{n}", {"csi": {"driver": "csi.example.org", "volumeHandle": f"v{n}"}}, "ReadWriteMany"
        )
        users += pods(f"user-{n}", random.randint(2, 5), "100m", volumes=mounting(f"shared-{n}"))
    return Scenario([b.host("spare")], users, others, most_launches=claims - limit)


def runtime_class(random):
    overhead, is_picky = random.randint(2, 5), random.random() < 0.5
    runtime = manifest(
        "node.k8s.io/v1", "RuntimeClass", "vm", handler="vm", overhead={"podFixed": {"cpu": str(overhead)}}
    )
    runtime |= {"scheduling": {"nodeSelector": {"kvm": "yes"}}} if is_picky else {}
    hosts = [b.host("small", 2), b.host("large", 8), b.host("virtual", 16, node_labels={"kvm": "yes"})]
    return Scenario(hosts, pods("guest", random.randint(1, 2), "1", runtimeClassName="vm"), [runtime])


KINDS = (followers, uneven_spread, chosen_labels, shared_volumes, runtime_class)
