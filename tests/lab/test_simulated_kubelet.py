"""The simulated kubelet against the real control plane."""

import json
import secrets

import pytest

from kpssh.lab import manifests
from kpssh.ssh import Connections
from tests.support.sim import phase, simulator, until


@pytest.fixture
def sim(lab, tmp_path):
    with simulator(tmp_path, f"https://127.0.0.1:{lab.site.port}", lab.site.ca, lab.kubeconfig) as running:
        yield running
    lab.kubectl("delete", "pods,nodes", "-l", "model=yes", "--force", "--wait=false")


@pytest.fixture
async def ssh():
    connections = Connections()
    yield connections
    await connections.close()


@pytest.fixture
def token(lab):
    name, secret = secrets.token_hex(3), secrets.token_hex(8)
    data = {"token-id": name, "token-secret": secret, "usage-bootstrap-authentication": "true"}
    data["auth-extra-groups"] = "system:bootstrappers:kpssh"
    body = {"type": "bootstrap.kubernetes.io/token", "stringData": data}
    lab.apply(manifests.manifest("v1", "Secret", f"bootstrap-token-{name}", "kube-system", **body))
    yield f"{name}.{secret}"
    lab.kubectl("delete", "secret", "-n", "kube-system", f"bootstrap-token-{name}")


def get(lab, *what):
    return json.loads(lab.kubectl("get", *what, "--ignore-not-found", "-ojson") or "{}")


def join(name, token, **env):
    env = {"NODE_LABELS": "model=yes", "TAINTS": "model=yes:NoSchedule", **env}
    return phase("join", NODE_NAME=name, BOOTSTRAP_TOKEN=token, **env)


def ready(node):
    return next(c["status"] for c in node["status"]["conditions"] if c["type"] == "Ready")


async def test_a_join_registers_the_promised_node_and_a_power_cycle_brings_it_back(lab, sim, ssh, token):
    target = sim.host("a", arch="arm64", extended={"example.com/gpu": 1})
    promise = {"ALLOCATABLE_CPU": "920", "ALLOCATABLE_MEMORY": "1073741824", "MAX_PODS": "17"}
    await ssh.run(target, join("model-a", token, PROVIDER_ID="test://a", NODE_ADDRESS="127.0.0.9", **promise))
    node = await until(lambda: get(lab, "node", "model-a"))
    assert node["spec"]["providerID"] == "test://a"
    assert {"key": "model", "value": "yes", "effect": "NoSchedule"} in node["spec"]["taints"]
    assert node["metadata"]["labels"]["kubernetes.io/arch"] == "arm64"
    expected = {"cpu": "920m", "memory": "1073741824", "pods": "17", "example.com/gpu": "1"}
    assert expected.items() <= node["status"]["allocatable"].items()
    assert node["status"]["nodeInfo"]["bootID"] == (await ssh.probe(target, 10)).boot_id
    await until(lambda: get(lab, "lease", "-n", "kube-node-lease", "model-a"))

    restored = json.dumps({"status": {"nodeInfo": {"bootID": "older"}}})
    lab.kubectl("patch", "node", "model-a", "--subresource=status", "-p", restored)
    sim.set("a", ready=True)
    await until(lambda: get(lab, "node", "model-a")["status"]["nodeInfo"] == node["status"]["nodeInfo"])

    sim.set("a", ready=False, extended={}, allocatable={"memory": "512Mi"})
    await until(lambda: ready(get(lab, "node", "model-a")) == "False")
    allocatable = get(lab, "node", "model-a")["status"]["allocatable"]
    assert (allocatable["memory"], allocatable["example.com/gpu"]) == ("512Mi", "0")

    sim.cut("a")
    lab.kubectl("delete", "node", "model-a")
    sim.boot("a")
    zombie = await until(lambda: get(lab, "node", "model-a"))
    assert zombie["status"]["nodeInfo"]["bootID"] != node["status"]["nodeInfo"]["bootID"]

    await ssh.run(target, phase("leave"))
    sim.reboot("a")
    assert (await ssh.probe(target, 10)).kubelets == ()


async def test_pods_start_and_end_unless_the_host_is_told_otherwise(lab, sim, ssh, token):
    await ssh.run(sim.host("b", pods_terminate=False), join("model-b", token))
    node = await until(lambda: get(lab, "node", "model-b"))
    assert node["spec"]["providerID"] == "simulated:///b"
    pod = manifests.pod("model-pod")
    pod["metadata"]["labels"] = {"model": "yes"}
    pod["spec"] |= {"tolerations": [{"key": "model", "operator": "Exists"}], "nodeSelector": {"model": "yes"}}
    lab.apply(pod)
    lab.kubectl("wait", "--for=condition=Ready", "pod/model-pod")
    lab.kubectl("delete", "pod", "model-pod", "--wait=false")
    assert get(lab, "pod", "model-pod")["metadata"]["deletionTimestamp"]
    sim.set("b", pods_terminate=True)
    await until(lambda: not get(lab, "pod", "model-pod"))


async def test_a_token_that_does_not_exist_registers_nothing(lab, sim, ssh):
    await ssh.run(sim.host("c"), join("model-c", "abcdef.0123456789abcdef"))
    errors = await until(lambda: sim.events("c", "kubelet_error"))
    assert errors[0]["message"] == "Unauthorized"
    assert not get(lab, "node", "model-c")
