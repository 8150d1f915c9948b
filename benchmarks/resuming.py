"""How much sooner a suspended machine is Available than a halted one, on a QEMU host with its own kernel."""

import shutil
import socket
import sys
import time
from contextlib import suppress

from benchmarks.measure import median, report
from kpssh.api import names
from kpssh.api.host import SSHHost
from kpssh.lab import Lab
from kpssh.lab.manifests import NAMESPACE, manifest
from kpssh.lab.site import default_directory
from tests.matrix import qemu, systems
from tests.support.api import eventually
from tests.support.power import Rack

HOST, PORT, PATIENCE = "host-1", 9009, 600


def resuming(cluster):
    if not shutil.which("qemu-system-x86_64"):
        print("resuming is skipped: it needs QEMU, which `scripts/setup.sh matrix` installs")
        return
    lab, machine, rack = cluster.lab, cluster.lab.machine(HOST), Rack(cluster)
    machine.cut()
    machine.format(systems.with_kernel())
    qemu.emulate(machine, systems.with_kernel())
    machine.boot()
    eventually(lambda: machine.keeper.check() or lab.ssh(HOST, "true").returncode == 0, PATIENCE, 1)
    card = lab.popen([sys.executable, "-m", __name__])
    device = {"driver": "wol", "address": f"127.0.0.1:{PORT}", "stagger": "0s"}
    cluster.apply(manifest(names.API_VERSION, "PowerDevice", "lan", NAMESPACE, spec=device))
    power = {"deviceRef": {"name": "lan"}, "outlet": machine.mac, "haltGrace": "10s", "bootTimeout": "10m"}
    cluster.add_pool()
    cluster.add_real(HOST, spec={"power": power})
    rack.run(PROBE_TIMEOUT="60s")

    def available():
        return eventually(lambda: (host := cluster.host(HOST)).state == "Available" and host, PATIENCE)

    def wake_from(sleep):
        before = available().status.observed_boot_id
        cluster.patch(SSHHost, HOST, {"spec": {"power": {"sleep": sleep}}})
        rack.ask("sleep", HOST)
        rack.wait("Off", HOST, timeout=PATIENCE)
        eventually(lambda: machine.running == (sleep == "suspend"), PATIENCE)
        began = time.monotonic()
        rack.ask("wake", HOST)
        assert (available().status.observed_boot_id == before) == (sleep == "suspend")
        return time.monotonic() - began

    resumed, booted = median([wake_from("suspend") for _ in range(3)]), wake_from("halt")
    card.kill()
    rack.switch.stop()
    against = f"{resumed:.1f} s against {booted:.1f} s"
    report("Suspend to Available, against a boot", resumed / booted, "times", most=0.25, baseline=against)


def _be_the_card():
    """QEMU's card knows no Wake-on-LAN, so this listens for the magic packet in its place."""
    machine = Lab(default_directory()).machine(HOST)
    with socket.socket(type=socket.SOCK_DGRAM) as lan:
        lan.bind(("127.0.0.1", PORT))
        while True:
            if lan.recv(1024)[6:12].hex(":") != machine.mac:
                continue
            if not machine.running:
                machine.boot()
                continue
            with suppress(OSError), socket.socket(socket.AF_UNIX) as monitor:
                monitor.connect(str(machine.disk / "monitor"))
                monitor.sendall(b"system_wakeup\n")
                time.sleep(0.2)


if __name__ == "__main__":
    _be_the_card()
