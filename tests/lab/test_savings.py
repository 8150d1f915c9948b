"""`kpssh savings`, `history` and `notify`, against the lab switch's meter."""

import csv
import time

import pytest

from kpssh.api.core import ConfigMap
from kpssh.lab.switch import WATTS
from tests.support.api import collection, eventually
from tests.support.commands import Commands
from tests.support.power import Rack


def test_the_saved_energy_is_the_meters_across_leaders_and_outlives_events_and_the_host(
    cluster, lab, request
):
    request.addfinalizer(lambda: cluster.delete(ConfigMap, "kpssh-prices", "kpssh-system"))
    rack, kpssh = Rack(cluster), Commands(lab)
    cluster.add_pool()
    (host,) = rack.add_simulated()
    leaders = rack.run()
    assert "No saving" in kpssh("savings", "-n", "default") and "has no `urls`" in kpssh("notify", status=1)
    sleeping = rack.command("sleep", host, "--reason", "=1+1 <b>")
    rack.wait("Off", host)
    confirmed = time.time()
    rack.finish(sleeping)
    eventually(lambda: kpssh.json("status")["savings"]["meteredWatts"] == WATTS)
    for name in ("provider", "power"):
        leaders[name].stop()
        cluster.start(name).wait_ready()
    assert "is not a number" in kpssh("savings", "--set-price", "0,30", status=1)
    assert "energy has no price" in kpssh("savings")
    assert "EUR" in kpssh("savings", "--set-price", "0.30", "--currency", "EUR")
    assert f"EUR an hour: 1 of 1 CPUs are not joined; 1 host switched off ({WATTS} W metered)" in kpssh(
        "status"
    )
    # A sleep counts from when the switch confirms it. That delay must be a small part of the whole.
    cut = rack.switch.journal(host)[0]["time"]
    time.sleep(max(0, cut + max(30, 50 * (confirmed - cut)) - time.time()))
    kpssh("host", "wake", host)
    kpssh("host", "rm", host)
    cluster.sweep(collection("v1", "Event", "kpssh-system"))

    off, on = (each["time"] for each in rack.switch.journal(host))
    eventually(lambda: "its SSHHost was removed" in kpssh("history", host))
    found = kpssh.json("savings")
    print(f"saved, as a share of the meter's figure: {found['kWh'] / (WATTS * (on - off) / 3.6e6):.3f}")
    assert found["kWh"] == found["meteredKWh"] == pytest.approx(WATTS * (on - off) / 3.6e6, rel=0.05)
    assert found["money"] == pytest.approx(0.3 * found["kWh"], rel=1e-3) and found["powerCycles"] == 1
    rows = list(csv.DictReader(kpssh.run("savings", "-o", "csv").stdout.splitlines()))
    assert sum(float(row["kWh"]) for row in rows) == pytest.approx(found["kWh"], rel=1e-3)
    entries = kpssh.json("history", "--since", "1h")["entries"]
    (asleep,) = (each for each in entries if each["state"] == "Asleep")
    assert asleep["cause"].endswith("(=1+1 <b>)") and f"did you mean {host}" in kpssh(
        "history", "sim1", status=1
    )

    cluster.add_secret("kpssh-notifications", urls="json://user:hunter2@127.0.0.1:9/x")
    assert kpssh("notify", status=1).startswith("error: URL 1 (json): the service cannot be reached")
