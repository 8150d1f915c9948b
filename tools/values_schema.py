"""The chart's values.schema.json. The fleet's part comes from the CRDs, and the settings from `Settings`."""

from pathlib import Path

import yaml

from kpssh.api.base import Json, Resource, camel
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodePool
from kpssh.api.manifests.crds import schema
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.power import PowerDevice
from kpssh.api.profile import SSHJoinProfile
from kpssh.fleet.runtime.settings import Settings
from kpssh.profiles import shipped

ALERTS = Path(__file__).parents[1] / "charts/kpssh/files/alerts.yaml"
TEXT: Json = {"type": "string"}
FLAG: Json = {"type": "boolean"}
OBJECT: Json = {"type": "object"}
OBJECTS: Json = {"type": "array", "items": OBJECT}
TEXTS: Json = {"type": "object", "additionalProperties": TEXT}
PORT: Json = {"type": "integer", "minimum": 1, "maximum": 65535}
DURATION: Json = {"type": "string", "pattern": "^([0-9]+(s|m|h))+$"}
NAME: Json = {"pattern": r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", "maxLength": 253}
SEGMENT: Json = {"type": "string", "pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", "maxLength": 30}
SET_BY_THE_CHART = {
    *("kubeconfig", "kube_context", "pool_namespace", "segment"),
    *("metrics_port", "health_probe_port", "webhook_port", "webhook_secret"),
}


def closed(**properties: Json) -> Json:
    return {"type": "object", "additionalProperties": False, "properties": properties}


def named(each: Json, names: Json = NAME) -> Json:
    return {"type": "object", "propertyNames": names, "additionalProperties": each}


def _each_with(*keys: str) -> Json:
    return {"type": "array", "items": OBJECT | {"required": list(keys)}}


def values_schema() -> Json:
    pod = _pod()
    shared = {name: {"$ref": f"#/definitions/{name}"} for name in pod}
    process = shared | {"replicas": {"type": "integer", "minimum": 0}}
    kinds = {"enum": ["ClusterIP", "NodePort", "LoadBalancer"]}
    webhook = closed(secretName=TEXT, service=closed(enabled=FLAG, type=kinds, port=PORT, annotations=TEXTS))
    processes = dict.fromkeys(("probe", "provider", "reaper"), process)
    processes["power"] = process | {"enabled": FLAG, "hostNetwork": FLAG, "webhook": webhook}
    processes["run"] = process | {"enabled": FLAG}
    account = closed(create=FLAG, name=TEXT, annotations=TEXTS)
    segment = closed(**shared, **{name: closed(**keys) for name, keys in processes.items()})
    inward, outward = closed(**{"from": OBJECTS}), closed(to=OBJECTS, ports=OBJECTS)
    alerts = [rule["alert"] for rule in yaml.safe_load(ALERTS.read_text())["rules"]]
    whole = closed(
        **{name: each for name, each in shared.items() if name != "resources"},
        **{name: closed(**keys, serviceAccount=account) for name, keys in processes.items()},
        **{"global": OBJECT},
        enabled=FLAG,  # for a parent chart's condition
        image=closed(
            repository=TEXT,
            tag=TEXT,
            digest={"type": "string", "pattern": "^(sha256:[0-9a-f]{64})?$"},
            pullPolicy={"enum": ["Always", "IfNotPresent", "Never"]},
        ),
        imagePullSecrets=OBJECTS,
        fullnameOverride=TEXT,
        segments=named(segment, SEGMENT),
        crds=closed(manage=FLAG, karpenter=FLAG),
        rbac=closed(
            **dict.fromkeys(("create", "bootstrap", "admissionPolicies", "aggregateToView"), FLAG),
            **dict.fromkeys(("viewers", "operators"), _each_with("kind", "name")),
        ),
        extraObjects=_each_with("apiVersion", "kind", "metadata"),
        uninstall=closed(drain=FLAG, wake=FLAG, timeout=DURATION),
        hooks=closed(**shared),
        savings=closed(
            pricePerKWh={"type": "number", "minimum": 0}, currency=TEXT | {"minLength": 1, "maxLength": 8}
        ),
        fleet=_fleet(),
        metrics=closed(
            serviceMonitor=closed(
                enabled=FLAG, labels=TEXTS, interval=DURATION, relabelings=OBJECTS, metricRelabelings=OBJECTS
            ),
            prometheusRule=closed(
                enabled=FLAG,
                labels=TEXTS,
                alertLabels=TEXTS,
                disabled=closed(**dict.fromkeys(alerts, FLAG)),
                runbookURL=TEXT,
            ),
            dashboard=closed(enabled=FLAG, labels=TEXTS, annotations=TEXTS),
        ),
        networkPolicy=closed(
            enabled=FLAG,
            **dict.fromkeys(("metrics", "webhook"), inward),
            **dict.fromkeys(("apiServer", "hosts", "devices"), outward),
            extraEgress=OBJECTS,
        ),
    )
    return {"$schema": "http://json-schema.org/draft-07/schema#", **whole, "definitions": pod}


def _pod() -> dict[str, Json]:
    count = {"type": ["integer", "string"]}
    settings = (camel(name) for name in Settings.model_fields if name not in SET_BY_THE_CHART)
    return {
        **dict.fromkeys(("nodeSelector", "podLabels", "podAnnotations"), TEXTS),
        **dict.fromkeys(("tolerations", "topologySpreadConstraints", "extraEnv"), OBJECTS),
        "extraVolumes": _each_with("name"),
        "extraVolumeMounts": _each_with("name", "mountPath"),
        **dict.fromkeys(("affinity", "podSecurityContext", "securityContext", "resources"), OBJECT),
        **dict.fromkeys(("startupProbe", "readinessProbe", "livenessProbe"), OBJECT),
        "priorityClassName": TEXT,
        "settings": closed(**dict.fromkeys(settings, TEXT)),
        "ports": closed(metrics=PORT, health=PORT, webhook=PORT),
        "podDisruptionBudget": closed(enabled=FLAG, minAvailable=count, maxUnavailable=count),
    }


def _fleet() -> Json:
    meta = {"segment": SEGMENT, "labels": TEXTS, "annotations": TEXTS}
    # A host's required fields may come from hostDefaults, and a pool's from the chart.
    host = closed(**_spec(SSHHost, required=False)["properties"], **meta, **{"class": TEXT})
    device, profile, node_class = map(_spec, (PowerDevice, SSHJoinProfile, SSHNodeClass))
    pool = _spec(NodePool, required=False)
    device["properties"] |= meta
    for each in (profile, node_class, pool):
        each["properties"] |= {"labels": TEXTS, "annotations": TEXTS}
    return closed(
        profiles={"type": "array", "uniqueItems": True, "items": {"enum": shipped.names()}},
        annotations=TEXTS,
        ownProfiles=named(profile),
        classes=named(node_class),
        pools=named(pool),
        hostDefaults=host,
        hosts=named(
            {"allOf": [{"$ref": "#/properties/fleet/properties/hostDefaults"}], "required": ["address"]}
        ),
        powerDevices=named(device),
        secrets=named(TEXTS),
    )


def _spec(model: type[Resource], required: bool = True) -> Json:
    def strict(node: Json) -> Json:
        dropped = ("default", "description", "format", *(() if required else ("required",)))
        kept = {key: each for key, each in node.items() if key not in dropped and not key.startswith("x-")}
        for key in ("items", "additionalProperties"):
            if isinstance(kept.get(key), dict):
                kept[key] = strict(kept[key])
        if "properties" in kept:
            kept |= closed(**{name: strict(each) for name, each in kept["properties"].items()})
        return kept

    return strict(schema(model)["properties"]["spec"])
