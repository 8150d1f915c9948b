"""A new user's first minutes: an installed package, and a cluster that has nothing of kpssh."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from kpssh.api.core import Namespace
from kpssh.api.karpenter import NodeClaim
from kpssh.api.pod import Pod
from kpssh.lab import Lab, kubeadm, manifests
from kpssh.profiles.rbac import bootstrap_rbac
from tests.support.api import Api, eventually
from tests.support.cluster import pod_manifest
from tests.support.commands import Commands, own_ssh

ROOT = Path(__file__).parents[2]


@pytest.fixture
def bare_lab():
    """With one real host for root. Its namespace and RBAC are taken away, or not used."""
    directory = Path(tempfile.mkdtemp(prefix="kpssh-"))
    lab = Lab.up(directory, hosts=1, controllers=False, crds=False)
    lab.kubectl("delete", "clusterrolebinding", *(each["metadata"]["name"] for each in bootstrap_rbac()))
    lab.kubectl("-n", "kube-public", "delete", "configmap", "cluster-info")
    yield lab
    lab.down()
    shutil.rmtree(directory, ignore_errors=True)


def test_init_host_add_and_run_bring_a_bare_cluster_to_a_running_pod(bare_lab):
    lab, kpssh, api = bare_lab, Commands(bare_lab), Api(bare_lab.kubeconfig)
    assert "the CRD sshhosts.karpenter.dklesev.github.io is missing" in kpssh("doctor", status=1)
    assert "`kpssh init`" in kpssh("status", status=1)

    # A simulated host takes only the lab's key.
    flags = ["--key", lab.site.ssh_key] if lab.simulated else []
    mirror = ("--var", f"releaseURL={manifests.VARS['releaseURL']}")
    said = kpssh("-n", "pool", "init", *mirror, *flags)
    assert said.count(" created") == 8
    if not lab.simulated:
        (key,) = (line for line in said.splitlines() if "ssh-ed25519" in line)
        lab.sh("host-1", "cat >~kpssh/.ssh/authorized_keys", input=key)
    spec = lab.host_manifest("host-1")["spec"]
    assert "host key SHA256:" in kpssh("-n", "pool", "host", "add", f"kpssh@{spec['address']}:{spec['port']}")
    lab.controllers.start(
        [sys.executable, "-m", "kpssh", "-n", "pool", "run"], {"METRICS_PORT": "0", "HEALTH_PROBE_PORT": "0"}
    )
    api.apply(pod_manifest("web", tolerations=None))
    eventually(lambda: api.get(Pod, "web").ready, 120)
    assert "Nothing is wrong" in kpssh("-n", "pool", "doctor", "--strict")

    lab.stop_apiserver()
    assert "no answer from the API server" in kpssh("status", status=1)


@pytest.mark.real
def test_the_command_that_assess_prints_adopts_a_worker_of_a_bare_cluster(bare_lab, tmp_path):
    lab, kpssh, api = bare_lab, Commands(bare_lab), Api(bare_lab.kubeconfig)
    lab.apply(*bootstrap_rbac())
    kubeadm.join(lab, "host-1")
    authorized, user = lab.sh("host-1", "cat ~kpssh/.ssh/authorized_keys"), {"env": own_ssh(lab, tmp_path)}
    command = [*shlex.split(kpssh.run("-n", "pool", "assess").stdout.splitlines()[-1])[1:], "--user", "kpssh"]
    assert "its machine was not checked" in kpssh(*command, "--dry-run", **user)

    # This refusal comes after the key was copied.
    lab.sh("host-1", "systemctl disable kubelet")
    assert "run `systemctl enable kubelet` there" in kpssh(*command, status=1, **user)
    assert lab.sh("host-1", "systemctl enable kubelet; cat ~kpssh/.ssh/authorized_keys") == authorized
    assert lab.kubectl("get", "crds", "-o", "name") == "" and not api.get(Namespace, "pool")

    assert "sshhost/host-1 created" in kpssh(*command, **user)
    lab.controllers.start(
        [sys.executable, "-m", "kpssh", "-n", "pool", "run"], {"METRICS_PORT": "0", "HEALTH_PROBE_PORT": "0"}
    )
    eventually(lambda: [claim.status.holds("Ready") for claim in api.list(NodeClaim)] == [True], 120)
    assert "warning" not in kpssh("-n", "pool", "host", "release", "host-1")
    assert lab.sh("host-1", "cat ~kpssh/.ssh/authorized_keys") == authorized


def run(*argv, cwd):
    # Nothing of the checkout may be found by accident. With no bytecode, each process would compile it all.
    unset = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    result = subprocess.run(argv, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def home(tmp_path_factory):
    """A git repository of the project, and an empty virtual environment beside it."""
    home = tmp_path_factory.mktemp("home")
    shutil.copytree(ROOT / "kpssh", home / "source/kpssh", ignore=shutil.ignore_patterns("__pycache__"))
    for file in ROOT.iterdir():
        if file.is_file() and file.name != ".git":
            shutil.copy(file, home / "source")
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    for words in (("init", "-q"), ("add", "."), (*author, "commit", "-qm", "Test")):
        run("git", *words, cwd=home / "source")
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=home)
    return home


def test_the_package_from_a_wheel_or_a_git_url_runs_the_demo_outside_the_checkout(home):
    pip = (
        sys.executable,
        "-m",
        "pip",
        "--python",
        home / "venv/bin/python",
        "--disable-pip-version-check",
        "-q",
    )

    def install(requirement):
        run(*pip, "install", "--no-compile", requirement, cwd=home)
        (site,) = home.glob("venv/lib/*/site-packages")
        files = [*site.glob("kpssh/**/*"), *site.glob("kpssh-*/METADATA"), home / "venv/bin/kpssh"]
        return {file: file.read_bytes() for file in files if file.is_file() and file.suffix != ".pyc"}

    run(*pip, "wheel", "--no-deps", "--wheel-dir", "dist", "./source", cwd=home)
    from_wheel = install(f"{next((home / 'dist').glob('*.whl'))}[lab]")
    run(*pip, "uninstall", "--yes", "kpssh", cwd=home)
    # The two are the same to the byte, so one demo speaks for both.
    assert install(f"kpssh[lab] @ git+file://localhost{home / 'source'}") == from_wheel
    assert any(file.name == "index.html" for file in from_wheel)

    said = run(home / "venv/bin/kpssh", "demo", "--simulated", cwd=home)
    assert "on the same Node" in said and "has 0 marks" in said and "The lab is removed" in said
