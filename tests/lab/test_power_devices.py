"""Hosts sleep and wake through sushy-tools, ipmi_sim and mosquitto, set up with the commands."""

import json
import threading
from contextlib import ExitStack, contextmanager

import pytest

from kpssh.api.host import SSHHost
from kpssh.api.power import PowerDevice
from tests.support.api import eventually
from tests.support.commands import Commands
from tests.support.emulators import OUTLETS, emulator
from tests.support.power import QUICK, Rack


@contextmanager
def wired(lab, host, home, is_bmc):
    """Carries out an emulator's commands. Yields them, each with whether the host was running."""
    done, log, supply = threading.Event(), [], True

    def follow():
        nonlocal supply
        while not done.wait(0.1):
            runs, asked = lab.machine(host).running, home / "asked"
            if asked.exists() and (word := asked.read_text().strip()):
                asked.unlink()
                if (on := word == "1") != (runs if is_bmc else supply):
                    log.append((on, runs))
                    lab.boot(host, wait=False) if on else lab.cut(host)
                supply = on
            (home / "next").write_text(str(int(lab.machine(host).running if is_bmc else supply)))
            (home / "next").replace(home / "power")

    thread = threading.Thread(target=follow)
    thread.start()
    try:
        yield log
    finally:
        done.set()
        thread.join()


@pytest.mark.real
def test_real_hosts_are_cycled_sleep_and_wake_through_each(cluster, tmp_path):
    lab, kpssh, rack, logs = cluster.lab, Commands(cluster.lab), Rack(cluster), {}
    cluster.add_pool()
    with ExitStack() as stack:
        stack.callback(rack.switch.stop)
        for number, (driver, outlet) in enumerate(OUTLETS.items(), 1):
            host, home = f"host-{number}", tmp_path / driver
            home.mkdir()
            address = stack.enter_context(emulator(driver, home, 18620 + number, lab.popen))
            logs[host] = stack.enter_context(wired(lab, host, home, driver != "mqtt"))
            words = ("--driver", driver, "--address", address, "--ask", "username", "--ask", "password")
            kpssh.run("device", "add", driver, *words, input="admin\nright-word\n")
            quick = {"minOffTime": "1s", "stagger": "0s"}
            cluster.patch(PowerDevice, driver, {"spec": quick})
            cluster.add_real(host, spec={"power": {"deviceRef": {"name": driver}, "outlet": outlet, **QUICK}})
        rack.run()
        rack.ask("cycle", *logs)
        eventually(lambda: all(rack.power(host) and rack.power(host).proved_by for host in logs), 180)
        for host in logs:
            cluster.patch(SSHHost, host, {"spec": {"power": {"policy": "OnDemand", "idleAfter": "0s"}}})
        rack.wait("Off", *logs)
        (listed,) = json.loads(kpssh.run("device", "outlets", "ipmi", "-o", "json").stdout)["outlets"]
        assert (listed["state"], listed["hosts"]) == ("Off", ["host-2"])
        assert "server   Off     host-1" in kpssh.run("device", "outlets", "redfish").stdout
        rack.ask("wake", *logs)
        for host in logs:
            cluster.wait_state(host, "Available")
    on, off = (True, False), (False, False)
    assert logs == {"host-1": [on, on], "host-2": [on, on], "host-3": [off, on, off, on]}
