"""The `cluster` of these tests is in memory. See `tests/support/memory`."""

import logging

import pytest

from kpssh.api.values.clock import CLOCK, Clock
from tests.support import api
from tests.support.memory.cluster import MemoryCluster
from tests.support.memory.power import add_device
from tests.support.workers import adopt


@pytest.fixture
def cluster(monkeypatch, caplog):
    for name, value in vars(Clock()).items():
        monkeypatch.setattr(CLOCK, name, value)
    cluster = MemoryCluster()
    monkeypatch.setattr(api, "clock", cluster)
    caplog.set_level(logging.DEBUG, "kpssh")
    logging.getLogger("kpssh").addHandler(cluster)
    yield cluster
    logging.getLogger("kpssh").removeHandler(cluster)
    failures = cluster.tracebacks()
    cluster.shut_down()
    assert failures == []


@pytest.fixture
def long_leases(cluster):
    """Renewals are most of what an hour costs. With this, end a process by `cluster.kill`."""
    cluster.settings["LEASE_DURATION"] = "10m"


@pytest.fixture
def powered(cluster, long_leases, monkeypatch):
    """Runs all four processes. Call the result to adopt workers that have outlets, and see them asleep."""
    power = add_device(cluster, monkeypatch)
    cluster.run(("probe", "provider", "reaper", "power"))

    def adopt_powered(*workers, asleep=True):
        for name in workers:
            adopt(cluster, name, power=power(name))
        for name in workers if asleep else ():
            api.eventually(
                lambda name=name: (now := cluster.host(name).status.power) and now.state == "Off", 120
            )

    adopt_powered.power = power
    return adopt_powered
