"""CustomResourceDefinitions, generated from the models."""

from dataclasses import dataclass

from kpssh.api import names
from kpssh.api.base import Json, Resource
from kpssh.api.buffer import PROVISIONING, CapacityBuffer
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim, NodePool
from kpssh.api.manifests.descriptions import Described
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.power import PowerDevice
from kpssh.api.profile import SSHJoinProfile
from kpssh.api.record import HostRecord


def _condition(kind: str, field: str = "status") -> str:
    return f'.status.conditions[?(@.type=="{kind}")].{field}'


def _label(key: str) -> str:
    return ".metadata.labels." + key.replace(".", r"\.")


@dataclass(frozen=True)
class CrdSpec:
    model: type[Resource]
    short_names: tuple[str, ...]
    columns: dict[str, str]
    wide_columns: dict[str, str]


OURS = (
    CrdSpec(
        SSHHost,
        ("sshh",),
        {
            "Address": ".spec.address",
            "Class": _label(names.HOST_CLASS),
            "State": ".status.state",
            "Ready": _condition("Ready"),
            "Claim": ".status.claimRef.name",
            "Installed": ".status.installedProfile",
            "Power": ".status.power.state",
        },
        {
            "Reason": _condition("Ready", "reason"),
            "Arch": ".status.observedArch",
            "Maintained": ".status.maintenance.lastTime",
        },
    ),
    CrdSpec(
        SSHNodeClass,
        ("snc",),
        {"Profile": ".spec.joinProfileRef.name", "Ready": _condition("Ready")},
        {"Reason": _condition("Ready", "reason")},
    ),
    CrdSpec(SSHJoinProfile, ("sjp",), {"Version": ".spec.version"}, {}),
    CrdSpec(
        PowerDevice,
        ("pdev",),
        {"Driver": ".spec.driver", "Address": ".spec.address", "Ready": _condition("Ready")},
        {"Reason": _condition("Ready", "reason")},
    ),
    CrdSpec(HostRecord, (), {"Host": ".spec.host"}, {}),
)
BUFFER = CrdSpec(
    CapacityBuffer, ("cb",), {"Replicas": ".status.replicas", "Fits": _condition(PROVISIONING)}, {}
)
KARPENTER = (
    CrdSpec(
        NodePool,
        (),
        {
            "NodeClass": ".spec.template.spec.nodeClassRef.name",
            "Nodes": ".status.nodes",
            "Ready": _condition("Ready"),
        },
        {"Weight": ".spec.weight", "CPU": ".status.resources.cpu", "Memory": ".status.resources.memory"},
    ),
    CrdSpec(
        NodeClaim,
        (),
        {
            "Type": _label(names.INSTANCE_TYPE),
            "Capacity": _label(names.CAPACITY_TYPE),
            "Zone": _label(names.ZONE),
            "Node": ".status.nodeName",
            "Ready": _condition("Ready"),
        },
        {
            "ImageID": ".status.imageID",
            "ID": ".status.providerID",
            "NodePool": _label(names.NODE_POOL),
            "NodeClass": ".spec.nodeClassRef.name",
            "Drifted": _condition("Drifted"),
        },
    ),
)


def crds(karpenter: bool = False) -> list[Json]:
    """kpssh's own kinds and, for a cluster that has no Karpenter, CapacityBuffer, NodePool and NodeClaim."""
    return [_definition(kind) for kind in (*OURS, *((BUFFER, *KARPENTER) if karpenter else ()))]


def crd_name(model: type[Resource]) -> str:
    return f"{model.PLURAL}.{model.API_VERSION.partition('/')[0]}"


def _definition(kind: CrdSpec) -> Json:
    model = kind.model
    group, version = model.API_VERSION.split("/")
    columns = [
        *({"name": name, "type": "string", "jsonPath": path} for name, path in kind.columns.items()),
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        *(
            {"name": name, "type": "string", "jsonPath": path, "priority": 1}
            for name, path in kind.wide_columns.items()
        ),
    ]
    subresources: Json = {"status": {}} if "status" in model.model_fields else {}
    if model is NodePool:
        subresources["scale"] = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.nodes"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": crd_name(model), "labels": {"app.kubernetes.io/part-of": "kpssh"}},
        "spec": {
            "group": group,
            "scope": "Namespaced" if model.NAMESPACED else "Cluster",
            "names": {
                "kind": model.KIND,
                "listKind": f"{model.KIND}List",
                "plural": model.PLURAL,
                "singular": model.KIND.lower(),
                "categories": ["autoscaling" if kind is BUFFER else "karpenter"],
                **({"shortNames": list(kind.short_names)} if kind.short_names else {}),
            },
            "versions": [
                {
                    "name": version,
                    "served": True,
                    "storage": True,
                    "subresources": subresources,
                    "additionalPrinterColumns": columns,
                    "schema": {"openAPIV3Schema": schema(model)},
                }
            ],
        },
    }


def schema(model: type[Resource]) -> Json:
    """The model's JSON schema, in the structural form that Kubernetes accepts."""
    full = model.model_json_schema(by_alias=True, schema_generator=Described)
    own = {
        name: _structural(field, full["$defs"], defaults=name == "spec")
        for name, field in full["properties"].items()
        if name != "metadata"
    }
    envelope = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"type": "object"}}
    return {
        "description": full["description"],
        "type": "object",
        "required": ["spec"],
        "properties": envelope | own,
    }


def _structural(node: Json, definitions: Json, defaults: bool) -> Json:
    node = dict(node)
    if {"type": "null"} in node.get("anyOf", ()):
        (only,) = (option for option in node.pop("anyOf") if option != {"type": "null"})
        return _structural(only | node, definitions, defaults)
    if "$ref" in node:
        target = definitions[node.pop("$ref").rpartition("/")[2]]
        return _structural(target | node, definitions, defaults)

    # Kubernetes cannot constrain a map's keys by schema; `keys_match` does it in CEL.
    for values in node.pop("patternProperties", {}).values():
        node["additionalProperties"] = values
    for key in ("title", "propertyNames"):
        node.pop(key, None)
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "properties" in node:
        node["properties"] = {k: _structural(v, definitions, defaults) for k, v in node["properties"].items()}
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            node[key] = _structural(node[key], definitions, defaults)
    if (default := _trimmed(node.pop("default", None))) is not None and defaults:
        node["default"] = default
    return node


def _trimmed(default: object) -> object:
    """Leaves empty defaults out, so that a stored object shows only what means something."""
    if isinstance(default, dict):
        default = {key: kept for key, value in default.items() if (kept := _trimmed(value)) is not None}
    elif isinstance(default, list):
        default = [_trimmed(item) for item in default]
    return None if default in ({}, [], "") else default
