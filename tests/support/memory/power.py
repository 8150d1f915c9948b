"""A power device for the cluster in memory. Each outlet is named after the simulated host that it feeds."""

from types import SimpleNamespace

from kpssh.api import names
from kpssh.lab import manifests
from kpssh.power import drivers
from kpssh.power.drivers.base import Driver, Reading
from kpssh.power.outlets import Evidence
from tests.support.api import eventually


def add_device(cluster, monkeypatch):
    """Returns a function that gives the `spec.power` of a host."""
    simulator = cluster.sim._simulator

    class Strip(Driver):
        async def read(self, outlet):
            return Reading(simulator.do_states([outlet.id])[outlet.id]["powered"])

        async def switch(self, outlet, on):
            simulator.do_act(outlet.id, "power_on" if on else "cut")

        async def identify(self, outlet, facts):
            return Evidence(True, "ForwardingTable", "")

    monkeypatch.setitem(drivers._known(), "strip", SimpleNamespace(load=lambda: Strip))
    spec = {"driver": "strip", "address": "strip"}
    cluster.apply(
        manifests.manifest(names.API_VERSION, "PowerDevice", "strip", manifests.NAMESPACE, spec=spec)
    )
    usual = {"deviceRef": {"name": "strip"}, "policy": "OnDemand", "idleAfter": "30s", "haltGrace": "2s"}
    return lambda host, **changes: usual | {"outlet": host} | changes


def wait_power(cluster, state, *hosts, reason=None):
    for host in hosts:
        eventually(
            lambda host=host: (
                (now := cluster.host(host).status.power)
                and now.state == state
                and reason in (None, now.reason)
            ),
            180,
        )


def hang(cluster, host):
    """The host falls silent with its power on, and boots at the next power cycle."""
    cluster.sim.set(host, never_boots=True)
    cluster.sim.reboot(host)
    cluster.sim.set(host, never_boots=False)
