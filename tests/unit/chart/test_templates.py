"""What `helm template` makes of the values."""

import base64
import json
import tomllib
from importlib.metadata import requires

import pytest
from packaging.requirements import Requirement

from kpssh.api import names
from kpssh.api.base import LabelSelector
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodePool
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.power import PowerDevice
from kpssh.fleet.release import SEEDED_BY, ReleasePlan
from kpssh.fleet.runtime.settings import Settings
from kpssh.profiles import shipped
from tests.support.chart import CHART, PROCESSES, helm, load, render
from tests.support.cluster import merged

(EXAMPLE,) = load((CHART / "example-values.yaml").read_text())
HAS_KARPENTER = "--api-versions=karpenter.sh/v1"
ON = {"enabled": True}
EVERYTHING = EXAMPLE | {
    "segments": {"barn": {}},
    "networkPolicy": ON,
    "power": {"webhook": {"service": ON}},
    "metrics": dict.fromkeys(("serviceMonitor", "prometheusRule", "dashboard"), ON),
}
CLUSTER_SCOPED = ("Cluster", "ValidatingAdmission", "NodePool", "SSHNodeClass", "SSHJoinProfile")


def by_name(objects, kind):
    return {each["metadata"]["name"]: each for each in objects if each["kind"] == kind}


def pods(objects, *kinds):
    owners = (each for each in objects if each["kind"] in (kinds or ("Deployment", "Job")))
    return {each["metadata"]["name"]: each["spec"]["template"]["spec"] for each in owners}


def plan(objects, step):
    (argument,) = pods(objects)[f"kpssh-{step}"]["containers"][0]["args"]
    return ReleasePlan.model_validate_json(argument.replace("$$", "$"))


@pytest.fixture(scope="module")
def everything():
    return render(EVERYTHING, HAS_KARPENTER, namespace="pool")


@pytest.mark.parametrize("values", [{}, EVERYTHING])
def test_helm_lint_passes(values):
    result = helm("lint", "--strict", CHART, values=values)
    assert result.returncode == 0, result.stdout


def test_the_chart_the_image_and_the_package_agree():
    (chart,) = load((CHART / "Chart.yaml").read_text())
    root = CHART.parents[1]
    version = tomllib.loads((root / "pyproject.toml").read_text())["project"]["version"]
    assert chart["version"] == chart["appVersion"] == version
    pins = dict(
        line.split("==") for line in (root / "constraints.txt").read_text().splitlines() if "==" in line
    )
    needs = [each for each in map(Requirement, requires("kpssh")) if not each.marker]
    assert [
        each for each in needs if pins.get(each.name, "0") not in each.specifier or each.name not in pins
    ] == []


@pytest.mark.parametrize("namespace", ["pool", "kube-system", "default"])
def test_every_object_names_its_namespace_and_none_comes_twice(namespace):
    objects = render(EVERYTHING, HAS_KARPENTER, namespace=namespace)
    keys = [(each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]) for each in objects]
    assert len(keys) == len(set(keys))
    for kind, where, name in keys:
        assert (where is None) == kind.startswith(CLUSTER_SCOPED), (kind, name)
        assert where in (None, namespace) or kind.startswith("Role"), (kind, name)


def test_each_process_has_its_own_replicas_placement_account_and_budget():
    objects = render(
        {
            "nodeSelector": {"tier": "base"},
            "probe": {
                "replicas": 3,
                "nodeSelector": {"net": "edge"},
                "podDisruptionBudget": {"minAvailable": 2},
            },
            "provider": {"resources": {"limits": {"memory": "2Gi"}}, "livenessProbe": {"periodSeconds": 7}},
            "reaper": {"replicas": 0, "podDisruptionBudget": {"enabled": False}},
            "power": {"serviceAccount": {"create": False, "name": "mine"}},
        }
    )
    replicas = {name: each["spec"]["replicas"] for name, each in by_name(objects, "Deployment").items()}
    assert replicas == {"kpssh-probe": 3, "kpssh-provider": 1, "kpssh-reaper": 0, "kpssh-power": 1}
    probe, provider, reaper, power = (pods(objects)[f"kpssh-{name}"] for name in PROCESSES)
    assert (probe["nodeSelector"], reaper["nodeSelector"]) == (
        {"tier": "base", "net": "edge"},
        {"tier": "base"},
    )
    assert provider["containers"][0]["resources"]["limits"] == {"memory": "2Gi"}
    assert [each["containers"][0]["livenessProbe"]["periodSeconds"] for each in (provider, probe)] == [7, 20]
    assert (probe["serviceAccountName"], power["serviceAccountName"]) == ("kpssh-probe", "mine")
    assert not {"mine", "kpssh-power"} & by_name(objects, "ServiceAccount").keys()
    assert by_name(objects, "ClusterRoleBinding")["kpssh-power"]["subjects"][0]["name"] == "mine"
    budgets = {name: each["spec"] for name, each in by_name(objects, "PodDisruptionBudget").items()}
    assert budgets["kpssh-probe"]["minAvailable"] == 2 and "maxUnavailable" not in budgets["kpssh-probe"]
    assert budgets["kpssh-provider"]["maxUnavailable"] == 1 and "kpssh-reaper" not in budgets


def test_without_power_nothing_of_it_is_left():
    objects = render({"power": {"enabled": False}, "networkPolicy": ON})
    assert "kpssh-power" not in json.dumps(objects)


def test_a_segment_repeats_the_processes_with_its_own_values():
    barn = {"nodeSelector": {"site": "barn"}, "probe": {"replicas": 2}, "power": {"hostNetwork": True}}
    objects = render({"segments": {"barn": barn, "7": {"power": {"enabled": False}}}})
    deployments, specs = by_name(objects, "Deployment"), pods(objects, "Deployment")
    assert deployments.keys() == {
        f"kpssh-{segment}{process}" for segment in ("", "barn-", "7-") for process in PROCESSES
    } - {"kpssh-7-power"}
    assert specs["kpssh-7-reaper"]["containers"][0]["args"] == ["reaper", "--segment=7"]
    assert {name for name, spec in specs.items() if "nodeSelector" in spec} == {
        f"kpssh-barn-{p}" for p in PROCESSES
    }
    assert [name for name, spec in specs.items() if spec.get("hostNetwork")] == ["kpssh-barn-power"]
    assert deployments["kpssh-barn-power"]["spec"]["strategy"]["rollingUpdate"]["maxSurge"] == 0
    assert [deployments[name]["spec"]["replicas"] for name in ("kpssh-probe", "kpssh-barn-probe")] == [1, 2]
    for name, each in deployments.items():
        selector = LabelSelector.model_validate(each["spec"]["selector"])
        labels = {other: it["spec"]["template"]["metadata"]["labels"] for other, it in deployments.items()}
        assert [other for other in labels if selector.matches(labels[other])] == [name]


def test_no_affinity_lets_a_pod_onto_a_managed_node():
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    terms = [{"matchExpressions": [{"key": key, "operator": "Exists"}]} for key in ("a", "b")]
    objects = render({"probe": {"affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": terms}}}}})
    for name, spec in pods(objects).items():
        selectors = list(
            map(LabelSelector.model_validate, spec["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"])
        )

        def fits(labels, selectors=selectors):
            return any(each.matches(labels) for each in selectors)

        assert fits({"b": ""}) and not fits({"a": "", "b": "", names.MANAGED: "true"})
        assert fits({}) == (name != "kpssh-probe")


def test_every_pod_has_a_read_only_root(everything):
    containers = [each for spec in pods(everything).values() for each in spec["containers"]]
    assert [each["securityContext"]["readOnlyRootFilesystem"] for each in containers] == [True] * 9


def test_settings_reach_the_process(monkeypatch):
    values = {
        "settings": {"logLevel": "debug"},
        "power": {"settings": {"leaseDuration": "1m"}, "ports": {"webhook": 9}},
    }
    for each in pods(render(values, namespace="pool"))["kpssh-power"]["containers"][0]["env"]:
        monkeypatch.setenv(each["name"], each["value"])
    got = Settings.load()
    assert (got.log_level, got.lease_duration, got.webhook_port, got.pool_namespace) == (
        "debug",
        60,
        9,
        "pool",
    )


def test_only_the_provider_creates_secrets_the_probe_deletes_nothing_and_none_lists_them_all(everything):
    grants = [
        (role["metadata"]["name"], role["metadata"].get("namespace"), verb, resource)
        for role in everything
        if role["kind"].endswith("Role")
        for rule in role["rules"]
        for verb in rule["verbs"]
        for resource in rule["resources"]
    ]
    assert {(who, where) for who, where, *what in grants if what == ["create", "secrets"]} == {
        ("kpssh-provider", "kube-system")
    }
    reads = {
        where for _, where, verb, what in grants if what == "secrets" and verb in ("get", "list", "watch")
    }
    assert reads == {"pool"}
    assert {verb for who, _, verb, _ in grants if who == "kpssh-probe"} == {
        "get",
        "list",
        "watch",
        "create",
        "patch",
    }
    assert [each for each in grants if "*" in each] == []


def test_the_bootstrap_rbac_is_on_by_default():
    def groups(values):
        bindings = by_name(render(values), "ClusterRoleBinding").values()
        return sorted(
            each["subjects"][0]["name"] for each in bindings if each["subjects"][0]["kind"] == "Group"
        )

    assert groups({}) == [names.BOOTSTRAP_GROUP, names.BOOTSTRAP_GROUP, "system:nodes"]
    assert groups({"rbac": {"bootstrap": False}}) == []


def test_no_gitops_tool_is_ever_shown_a_karpenter_crd_and_the_hook_cannot_change_one():
    objects = render(EVERYTHING, "--include-crds")
    ours = by_name(objects, "CustomResourceDefinition")
    assert {each["spec"]["group"] for each in ours.values()} == {names.GROUP}
    rules = by_name(objects, "ClusterRole")["kpssh-prepare"]["rules"]
    changing = [
        r
        for r in rules
        if "customresourcedefinitions" in r["resources"] and {*r["verbs"]} - {"get", "create"}
    ]
    assert [set(rule["resourceNames"]) for rule in changing] == [ours.keys()]
    assert plan(objects, "prepare").karpenter_crds
    assert not plan(render({"crds": {"karpenter": False}}), "prepare").karpenter_crds


def test_pools_are_seeded_only_until_their_crd_exists():
    values = merged(
        EXAMPLE,
        {"fleet": {"pools": {"pool": {"template": {"metadata": {"annotations": {"a": "$(HOME) $$"}}}}}}},
    )
    bare, served = render(values), render(values, HAS_KARPENTER)
    (seeded,), (own,) = plan(bare, "prepare").pools, by_name(served, "NodePool").values()
    assert not by_name(bare, "NodePool")
    assert seeded["metadata"]["annotations"].pop("helm.sh/resource-policy") == "keep"
    assert seeded["metadata"]["labels"].pop(SEEDED_BY) == "kpssh" and seeded == own
    assert plan(served, "prepare").pools is None
    assert "nodepools" not in json.dumps(by_name(served, "ClusterRole")["kpssh-prepare"])


def test_rendered_manifests_hold_no_job_that_drains_or_goes_back(everything):
    assert list(by_name(everything, "Job")) == ["kpssh-prepare"]
    hooks = {each["metadata"].get("annotations", {}).get("helm.sh/hook") for each in everything}
    assert hooks == {None, "pre-install,pre-upgrade"}


def test_argo_cd_deletes_the_fleet_before_the_processes_and_their_rights(everything):
    fleet = ("SSHHost", "NodePool", "SSHNodeClass", "SSHJoinProfile", "PowerDevice", "Secret")
    for each in everything:
        wave = each["metadata"].get("annotations", {}).get("argocd.argoproj.io/sync-wave", "0")
        assert wave == ("1" if each["kind"] in fleet else "0"), each["metadata"]


def test_the_example_is_a_whole_fleet(everything):
    host = SSHHost.model_validate(by_name(everything, "SSHHost")["board-2"])
    device = PowerDevice.model_validate(by_name(everything, "PowerDevice")[host.spec.power.device_ref.name])
    pool = NodePool.model_validate(by_name(everything, "NodePool")["pool"])
    node_class = SSHNodeClass.model_validate(by_name(everything, "SSHNodeClass")[pool.class_name])
    assert (host.spec.user, host.spec.power.outlet, host.spec.power.policy) == ("kpssh", "2", "OnDemand")
    assert pool.ours and node_class.selects(host) and device.spec.driver == "snmp"
    assert node_class.spec.join_profile_ref.name in by_name(everything, "SSHJoinProfile")


def test_shipped_profiles_and_secrets_arrive_byte_for_byte():
    text = "{{ .Values }}\n  'key'\n\n"
    objects = render({"fleet": {"profiles": shipped.names(), "secrets": {"key": {"privateKey": text}}}})
    specs = {name: each["spec"] for name, each in by_name(objects, "SSHJoinProfile").items()}
    assert specs == {name: shipped.manifest(name)["spec"] for name in shipped.names()}
    assert base64.b64decode(by_name(objects, "Secret")["key"]["data"]["privateKey"]).decode() == text


def test_a_host_outranks_the_defaults_even_with_false_and_gets_no_outlet_from_them():
    hosts = {
        "board-1": {"power": {"hardOff": False}, "class": "pi", "segment": "barn", "labels": {"a": "b"}},
        "plain": {"address": "192.0.2.9", "port": 2222},
    }
    values = merged(EXAMPLE, {"fleet": {"hostDefaults": {"power": {"hardOff": True}}, "hosts": hosts}})
    objects = render(values | {"networkPolicy": ON})
    got = {name: SSHHost.model_validate(each) for name, each in by_name(objects, "SSHHost").items()}
    assert [got[name].spec.power.hard_off for name in ("board-1", "board-2")] == [False, True]
    assert (got["board-1"].host_class, got["board-1"].segment, got["board-1"].labels["a"]) == (
        "pi",
        "barn",
        "b",
    )
    assert got["plain"].spec.power is None
    egress = by_name(objects, "NetworkPolicy")["kpssh"]["spec"]["egress"]
    assert {22, 2222, 443, 53} <= {port["port"] for rule in egress for port in rule["ports"]}


def test_a_fleet_brings_its_own_profiles_objects_volumes_and_annotations():
    scripts = {"join": 'echo "{{ .Vars.a }}" $HOME\n', "leave": "true"}
    extra = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "own"}, "data": {"a": "{{ b }}"}}
    volume, mount = {"name": "ca", "configMap": {"name": "own"}}, {"name": "ca", "mountPath": "/ca"}
    own, drop = (
        {"annotations": {"team": "ml"}, "labels": {"a": "b"}},
        [{"action": "labeldrop", "regex": "pod"}],
    )
    fleet = {
        "annotations": {"team": "platform"},
        "ownProfiles": {"gpu": {"scripts": scripts}},
        "classes": {"pool": own},
        "pools": {"pool": own},
    }
    values = {
        "fleet": fleet,
        "extraObjects": [extra],
        "power": {"extraVolumes": [volume], "extraVolumeMounts": [mount]},
        "metrics": {"serviceMonitor": ON | {"relabelings": drop, "metricRelabelings": drop}},
    }
    objects = render(merged(EXAMPLE, values), HAS_KARPENTER)
    assert by_name(objects, "SSHJoinProfile")["gpu"]["spec"] == {"scripts": scripts} and extra in objects
    teams = {(each["kind"], each["metadata"].get("annotations", {}).get("team")) for each in objects}
    assert {(kind, team) for kind, team in teams if team} == {
        *((kind, "ml") for kind in ("SSHNodeClass", "NodePool")),
        *((kind, "platform") for kind in ("SSHJoinProfile", "SSHHost", "PowerDevice")),
    }
    for kind in ("SSHNodeClass", "NodePool"):
        found = by_name(objects, kind)["pool"]
        assert found["metadata"]["labels"]["a"] == "b" and not own.keys() & found["spec"].keys()
    mounted = {name: pod for name, pod in pods(objects).items() if "volumes" in pod}
    assert [
        (name, pod["volumes"], pod["containers"][0]["volumeMounts"]) for name, pod in mounted.items()
    ] == [("kpssh-power", [volume], [mount])]
    (endpoint,) = by_name(objects, "ServiceMonitor")["kpssh"]["spec"]["endpoints"]
    assert endpoint == {"port": "metrics", "interval": "30s", "relabelings": drop, "metricRelabelings": drop}


def test_there_is_no_operator_role_without_the_policy_that_limits_it():
    roles = by_name(render({"rbac": {"admissionPolicies": False, "aggregateToView": False}}), "ClusterRole")
    assert "kpssh-operator" not in roles and "aggregate" not in json.dumps(roles["kpssh-viewer"])


def test_services_and_the_monitor_find_their_pods(everything):
    labels = {
        name: each["spec"]["template"]["metadata"]["labels"]
        for name, each in by_name(everything, "Deployment").items()
    }
    services = by_name(everything, "Service")
    behind = {
        name: {each for each in labels if service["spec"]["selector"].items() <= labels[each].items()}
        for name, service in services.items()
    }
    assert behind == {
        "kpssh-metrics": set(labels),
        "kpssh-webhook": {"kpssh-power"},
        "kpssh-barn-webhook": {"kpssh-barn-power"},
    }
    selector = LabelSelector.model_validate(
        by_name(everything, "ServiceMonitor")["kpssh"]["spec"]["selector"]
    )
    assert [name for name, each in services.items() if selector.matches(each["metadata"]["labels"])] == [
        "kpssh-metrics"
    ]
    assert json.loads(by_name(everything, "ConfigMap")["kpssh-dashboard"]["data"]["kpssh.json"])["panels"]


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"probe": {"replica": 2}}, "replica"),
        ({"probe": {"replicas": -1}}, "replicas"),
        ({"probe": {"hostNetwork": True}}, "hostNetwork"),
        ({"probe": {"podDisruptionBudget": {"minAvailable": 1, "maxUnavailable": 1}}}, "set one"),
        ({"settings": {"probeIntervall": "1m"}}, "probeIntervall"),
        ({"segments": {"The Barn": {}}}, "The Barn"),
        ({"fleet": {"profiles": ["kubeadm"]}}, "tls-bootstrap"),
        ({"fleet": {"hosts": {"new": {"port": 22}}}}, "address"),
        ({"fleet": {"hosts": {"board-1": {"power": {"policy": "Sometimes"}}}}}, "OnDemand"),
        ({"fleet": {"hostDefaults": {"sshKeySecretRef": None}}}, "needs sshKeySecretRef.name"),
        ({"fleet": {"classes": {"pool": {"vars": {"k8sMinor": 1.30}}}}}, "k8sMinor"),
        ({"fleet": {"ownProfiles": {"gpu": {"scripts": {"join": "true"}}}}}, "leave"),
        ({"fleet": {"ownProfiles": {"tls-bootstrap": {"scripts": {"join": "a", "leave": "b"}}}}}, "keep one"),
        ({"metrics": {"prometheusRule": {"disabled": {"KpsshDrainStuk": True}}}}, "KpsshDrainStuk"),
        (
            {"rbac": {"admissionPolicies": False, "operators": [{"kind": "User", "name": "a"}]}},
            "rbac.operators",
        ),
        ({"fleet": {"classes": None}}, "needs template.spec.nodeClassRef.name"),
        ({"fleet": {"pools": {"pool": {"limit": {}}}}}, "limit"),
    ],
)
def test_a_mistake_in_the_values_is_named(values, named):
    result = helm("template", CHART, values=merged(EXAMPLE, values))
    assert result.returncode != 0 and named in result.stderr, result.stderr


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"fleet": None}, "example-values.yaml"),
        ({}, "create secret generic pool-ssh-key"),
        ({"power": {"enabled": False}}, "set power.enabled"),
        ({"fleet": {"hostDefaults": {"execMode": "Verified"}}}, "Verified hosts refuse them"),
        ({"fleet": {"hosts": {"board-1": {"segment": "barn"}}}}, "No process serves segment barn"),
        ({"fleet": {"powerDevices": {"switch": {"driver": "wol"}}}}, "set power.hostNetwork"),
    ],
)
def test_the_notes_give_the_next_step(values, said):
    result = helm("install", "kpssh", CHART, "--dry-run=client", values=merged(EXAMPLE, values))
    assert said in result.stdout.partition("\nNOTES:\n")[2], result.stderr


def test_run_puts_the_four_processes_in_one_pod_with_all_their_values_and_rights(everything):
    own = {"provider": {"settings": {"repairAfter": "1m"}, "replicas": 3}, "power": {"hostNetwork": True}}
    objects = render(merged(EVERYTHING, own | {"run": ON}), HAS_KARPENTER, namespace="pool")
    deployments = by_name(objects, "Deployment")
    assert {name: each["spec"]["replicas"] for name, each in deployments.items()} == {
        "kpssh-run": 1,
        "kpssh-barn-run": 1,
    }
    pod = pods(objects)["kpssh-run"]
    (container,) = pod["containers"]
    assert pod["hostNetwork"] and container["args"] == ["run"]
    assert {"name": "REPAIR_AFTER", "value": "1m"} in container["env"]
    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    scraped = [each["port"] for each in by_name(objects, "ServiceMonitor")["kpssh"]["spec"]["endpoints"]]
    assert [ports[name] for name in scraped] == [8080, 8090, 8100, 8110]
    (allowed,) = by_name(objects, "NetworkPolicy")["kpssh"]["spec"]["ingress"]
    assert [each["port"] for each in allowed["ports"]] == scraped and "kpssh-run" in by_name(
        objects, "NetworkPolicy"
    )
    assert (
        by_name(objects, "Service")["kpssh-webhook"]["spec"]["selector"]["app.kubernetes.io/component"]
        == "run"
    )
    assert by_name(objects, "PrometheusRule") == by_name(everything, "PrometheusRule")

    def rights(rendered, accounts):
        roles = [
            each
            for each in rendered
            if each["kind"].endswith("Role") and each["metadata"]["name"] in accounts
        ]
        return {
            (role["metadata"].get("namespace"), json.dumps(rule)) for role in roles for rule in role["rules"]
        }

    assert (
        rights(objects, ["kpssh-run"]) == rights(everything, [f"kpssh-{name}" for name in PROCESSES]) != set()
    )


def test_one_segment_alone_can_have_one_pod_and_run_never_starts_a_power_that_is_off():
    objects = render({"segments": {"barn": {"run": ON}}})
    assert set(by_name(objects, "Deployment")) == {"kpssh-barn-run", *(f"kpssh-{name}" for name in PROCESSES)}
    refused = helm("template", CHART, values={"run": ON, "power": {"enabled": False}})
    assert refused.returncode and "cannot go with power.enabled=false" in refused.stderr
