"""One lab for the whole run. Each test gets a `cluster`, which leaves the lab as it found it."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from kpssh.lab import Lab
from tests.support import image
from tests.support.chart import beyond_rights
from tests.support.cluster import Cluster
from tests.support.release import Release

ROOT = os.geteuid() == 0


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call" and (cluster := item.funcargs.get("cluster")):
        report.sections.append(("kpssh", cluster.report()))
        report.sections.append(("kpssh logs", cluster.last_log_lines()))
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"no lab test may skip in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def lab():
    """With KPSSH_COMPAT_DATA it serves Karpenter's own CRDs, and otherwise ours."""
    data = os.environ.get("KPSSH_COMPAT_DATA")
    directory = Path(tempfile.mkdtemp(prefix="kpssh-"))
    crds = Path(data) / "karpenter-crds" if data else None
    lab = Lab.up(directory, hosts=5 if ROOT else 0, controllers=False, fleet=False, karpenter_crds=crds)
    yield lab
    lab.down()
    # The tests' processes run as the administrator, so this is what holds every path to the chart's RBAC.
    refused = beyond_rights(lab.audit_log)
    shutil.rmtree(directory, ignore_errors=True)
    assert refused == [], "charts/kpssh/files/rights.yaml does not allow these requests"


@pytest.fixture
def cluster(lab, tmp_path):
    cluster = Cluster(lab, tmp_path, forked=True)
    yield cluster
    cluster.reset()
    assert cluster.tracebacks() == []


@pytest.fixture
def release(cluster, tmp_path):
    release = Release(cluster, tmp_path)
    yield release
    print(release.logs()[-20_000:])
    release.remove()


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    """KPSSH_TEST_IMAGE names an archive that was built before, to spare a rerun the build."""
    built = os.environ.get("KPSSH_TEST_IMAGE")
    return Path(built) if built else image.build(tmp_path_factory.mktemp("image"))
