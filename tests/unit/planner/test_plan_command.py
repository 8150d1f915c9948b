"""`kpssh plan -f`."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from kpssh.api import names
from kpssh.api.manifests.reading import BadFile
from kpssh.cli.main import app
from tests.support import builders as b

FLEET = f"""\
apiVersion: {names.API_VERSION}
kind: SSHNodeClass
metadata: {{name: pool}}
spec: {{joinProfileRef: {{name: absent}}}}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {{name: pool}}
spec:
  template:
    spec:
      nodeClassRef: {{group: {names.GROUP}, kind: SSHNodeClass, name: pool}}
      requirements: []
---
apiVersion: {names.API_VERSION}
kind: SSHHost
metadata:
  name: one
  labels:
spec:
  address: one.invalid
  sshKeySecretRef: {{name: absent}}
  capacity: {{cpu: 4, memory: 8Gi}}
"""


def workload(kind="Deployment", name="web", cpu="1", pod=None, **spec):
    containers = [{"name": "c", "resources": {"limits": {"cpu": cpu}}}]
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": containers, **(pod or {})}}
    version = "batch/v1" if kind == "Job" else "apps/v1"
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"template": template, **spec},
    }


def with_fleet(*documents):
    return f"{FLEET}---\n{yaml.safe_dump_all(documents)}"


def run(data, *arguments):
    return CliRunner().invoke(
        app, ["plan", *(arguments or ("-f", "-", "-o", "json"))], input=data, catch_exceptions=False
    )


def planned(data):
    return json.loads(run(data).stdout)


def pods_placed(*documents):
    return sorted(
        pod.removeprefix("default/")
        for each in planned(with_fleet(*documents))["launch"]
        for pod in each["pods"]
    )


CLEAN = with_fleet(workload(replicas=4))
OBJECTS = list(yaml.safe_load_all(CLEAN))


def test_json_names_the_hosts_the_pods_and_the_reasons():
    shown = planned(CLEAN)

    assert shown.pop("planSeconds") >= 0
    assert shown == {
        "launch": [
            {"host": "one", "nodePool": "pool", "wake": False, "pods": [f"default/web-{n}" for n in range(3)]}
        ],
        "unschedulable": [{"pod": "default/web-3", "reason": "InsufficientCapacity: 1 host in use"}],
        "staying": [],
        "pricePerHour": 0.08,
    }


def test_the_table_covers_a_whole_directory(tmp_path):
    (tmp_path / "apps").mkdir()
    (tmp_path / "fleet.YML").write_text(FLEET)
    (tmp_path / "apps/web.json").write_text(json.dumps(workload(replicas=4)))
    (tmp_path / "README.md").write_text("not: [a manifest")

    lines = run("", "-f", str(tmp_path)).stdout.splitlines()

    assert lines[1].split()[:4] == ["one", "pool", "join", "3/3.92"]
    assert lines[-2:] == ["No place for default/web-3:", "  InsufficientCapacity: 1 host in use"]


def test_a_whole_repository_plans_like_its_manifests_alone(tmp_path):
    patch = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web"},
        "spec": {"replicas": 9},
    }
    others = {
        "app/package.json": '{"name": "app"}',
        "app/tsconfig.json": '{\n\t// a comment\n\t"a": 1,\n}',
        "app/playbook.yml": "- hosts: all",
        "app/job.yaml": "apiVersion: batch/v1\nkind: Job\nmetadata:\n  name: {{ name }}",
        "chart/Chart.yaml": "apiVersion: v2\nname: chart",
        "chart/templates/other.yaml": yaml.safe_dump(workload(name="other")),
        "prod/kustomization.yaml": "patches: [{path: ./more.yaml}]",
        "test/kustomization.yaml": "namespace: {{ name }}",
        "prod/more.yaml": yaml.safe_dump(patch),
    }
    for name, text in (others | {"all.yaml": CLEAN}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    result = run("", "-f", str(tmp_path))
    assert result.stdout == run(CLEAN, "-f", "-").stdout
    for words in ("package.json: skipped", "is a template", "is a Helm chart", "Kustomize is not run"):
        assert words in result.stderr

    with pytest.raises(BadFile, match="no `kind`"):
        run("", "-f", str(tmp_path / "app/package.json"))
    annotated = CLEAN.replace("  name: web\n", "  name: web\n  annotations:\n    a: |\n      {{ .Data }}\n")
    (tmp_path / "all.yaml").write_text(annotated.replace("kind: Deployment", "knid: Deployment"))
    with pytest.raises(BadFile, match="yaml: document 4"):
        run("", "-f", str(tmp_path))


def stored(kind, name, **spec):
    size = {"storage": "1Gi"}
    own = {"capacity": size} if kind == "PersistentVolume" else {"resources": {"requests": size}}
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": own | spec}


ELSEWHERE = {
    "required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "nas", "operator": "Exists"}]}]}
}


@pytest.mark.parametrize(
    ("named", "volume", "placed", "said"),
    [
        ("", {}, 1, ""),
        (None, {}, 1, ""),
        ("nfs", {"storageClassName": "nfs"}, 1, ""),
        ("nfs", {"storageClassName": "nfs", "nodeAffinity": ELSEWHERE}, 0, ""),
        ("", {"capacity": {"storage": "1Mi"}}, 0, ""),
        ("local-path", {}, 1, "StorageClass local-path is not in the files"),
    ],
)
def test_a_claim_is_paired_with_a_volume_made_by_hand_or_its_missing_class_is_named(
    named, volume, placed, said
):
    pod = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
    claim = stored("PersistentVolumeClaim", "data", storageClassName=named)
    result = run(with_fleet(workload(pod=pod), claim, stored("PersistentVolume", "nas", **volume)))
    assert len(json.loads(result.stdout)["launch"]) == placed
    assert said in result.stderr if said else not result.stderr


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("---\n", "---\n\ufeff"),
        f"---\n# nothing\n---\n{CLEAN}---\n",
        yaml.safe_dump({"kind": "List", "items": OBJECTS}),
        json.dumps(OBJECTS, indent="\t"),
        "\n".join(map(json.dumps, OBJECTS)),
    ],
    ids=[
        "bom",
        "utf-16-crlf",
        "utf-16-no-bom",
        "joined",
        "empty-documents",
        "list",
        "json-array",
        "json-lines",
    ],
)
def test_files_as_people_save_them_give_the_same_plan(data):
    assert planned(data)["launch"] == planned(CLEAN)["launch"]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            CLEAN.replace("8Gi", "8GB"),
            "SSHHost one: spec.capacity.memory: '8GB' is not a quantity; write 8Gi",
        ),
        (CLEAN.replace("replicas: 4", "replicas: -1"), "Deployment web: spec.replicas"),
        (CLEAN.replace("replicas: 4", "replicas: 1000000000"), "Deployment web: spec.replicas"),
        (CLEAN.replace("app: web", "app: yes"), "put the value in quotes"),
        (CLEAN.replace("kind: SSHHost", "kind: sshhost"), "write it SSHHost"),
        (
            CLEAN.replace("---\n", "", 1),
            "line 5: the key 'apiVersion' appears twice; put `---` between objects",
        ),
        ("a:\n\tb: 1", "line 2, column 1"),
        ("```yaml\nkind: Pod\n```", "remove the Markdown fence"),
        ("a:\xa0b\nc: d", "no-break spaces"),
        ("just words", "document 1 is not a Kubernetes object"),
        (b"kind: Pod\n# caf\xe9", "line 2 is not UTF-8"),
        (BOMB, "aliases expand"),
        ("&a [*a]", "aliases expand"),
        ("[" * 100_000, "nested more than 64 deep"),
        ("a:\n" + "- " * 100_000, "nested more than 64 deep"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_broken_file_is_named_with_its_fault(data, message):
    with pytest.raises(BadFile) as raised:
        run(data)

    assert str(raised.value).startswith("standard input: ") and message in str(raised.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(BadFile, match=r"gone\.yaml: No such file"):
        run("", "-f", str(tmp_path / "gone.yaml"))


def test_a_misspelt_field_is_pointed_out():
    assert "SSHHost one: spec.nodeLables is not a known field" in run(FLEET + "  nodeLables: {a: b}\n").stderr


def test_each_kind_of_workload_makes_its_pods():
    claims = [{"metadata": {"name": "data"}, "spec": {}}]

    assert pods_placed(
        workload("StatefulSet", "db", "1m", replicas=2, volumeClaimTemplates=claims),
        workload("Job", "job", "1m", parallelism=5, completions=1),
        workload("Job", "paused", "1m", suspend=True),
        workload("DaemonSet", "agent", "1m"),
        workload(name="none", replicas=0),
    ) == ["db-0", "db-1", "job-0"]


def test_a_priority_class_decides_who_gets_the_last_host():
    urgent = {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "urgent"},
        "value": 5,
    }

    assert pods_placed(
        urgent, workload(replicas=3), workload(name="vip", cpu="3", pod={"priorityClassName": "urgent"})
    ) == ["vip-0"]


def test_objects_saved_from_a_cluster_are_not_counted_twice():
    replica_set = workload("ReplicaSet", "web-abc", replicas=2)
    replica_set["metadata"]["ownerReferences"] = [{"kind": "Deployment", "name": "web"}]
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        **b.pod("web-abc-x", owner=("ReplicaSet", "web-abc"), status={"conditions": []}).dump(),
    }

    assert pods_placed(workload(replicas=2), replica_set, pod) == ["web-0", "web-abc-x"]
