"""Controls a real lab host from outside: its address, its disk and its power. Any process may do so."""

import contextlib
import fcntl
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from kpssh.lab import network
from kpssh.lab.errors import call
from kpssh.lab.machines import cgroups, disk
from kpssh.lab.processes import Daemon
from kpssh.lab.site import GATEWAY, Site


class Machine:
    def __init__(self, site: Site, name: str) -> None:
        self.site, self.name = site, name
        number = int(name.removeprefix("host-"))
        self.usual_address = f"198.18.0.{10 + number}"
        self.pod_subnet = f"198.19.{128 + number}.0/24"
        self.mac = f"02:00:00:00:00:{number:02x}"
        self.home = site.state / name
        self.disk = self.home / "disk"
        self.firmware = self.disk / "firmware"
        """If this program exists, it runs the host in place of the keeper, as an emulator does."""
        self.known_hosts = self.home / "known_hosts"
        self.lease = self.home / "lease"
        self.groups = {controllers: Path(group) / name for controllers, group in site.cgroups.items()}
        self.keeper = Daemon(site, name)

    @property
    def address(self) -> str:
        return self.lease.read_text() if self.lease.exists() else self.usual_address

    def move_to(self, address: str) -> None:
        """Gives the host another address, as a DHCP server might: at once, and at every later boot."""
        with self.plug():
            self.lease.write_text(address)
            if pid := self.keeper.pid:
                child = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0]
                commands = (
                    "address flush dev eth0 scope global",
                    f"address add {address}/24 dev eth0",
                    f"route replace default via {GATEWAY}",
                )
                call("nsenter", f"--net=/proc/{child}/ns/net", "ip", "-batch", "-", input="\n".join(commands))
                network.ip(self.site, f"route replace {self.pod_subnet} via {address}")
            network.ip(self.site, "neighbour flush dev br0")

    @contextlib.contextmanager
    def plug(self) -> Iterator[None]:
        """Locks the host's power, so that two boots cannot share its disk."""
        self.home.mkdir(exist_ok=True)
        with (self.home / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @property
    def running(self) -> bool:
        return self.keeper.pid is not None

    def format(self, image: Path | None = None) -> None:
        """Cuts the power and puts in a fresh disk. The host keys stay, so a pin still matches."""
        from kpssh.lab.keys import write_ssh_key

        self.cut()
        with self.plug():
            keys = self.home / "keys"
            if not keys.exists():
                keys.mkdir()
                for kind in ("ed25519", "ecdsa"):
                    write_ssh_key(keys / f"ssh_host_{kind}_key", kind)
                public = (keys / "ssh_host_ed25519_key.pub").read_text()
                self.known_hosts.write_text(f"* {public}")
            call("rm", "-rf", "--one-file-system", self.disk)
            authorized_key = self.site.ssh_key.with_suffix(".pub").read_text()
            disk.write(self.disk, self.name, self.pod_subnet, authorized_key, keys)
            (self.disk / "image").symlink_to(image or self.site.state / "image")

    def boot(self) -> None:
        with self.plug():
            if not self.running:
                keeper = [
                    sys.executable,
                    "-m",
                    "kpssh.lab.machines.keeper",
                    str(self.site.directory),
                    self.name,
                ]
                self.keeper.start([self.firmware] if self.firmware.exists() else keeper)

    def cut(self) -> None:
        with self.plug():
            self.unplug_cable()  # first: a machine that loses power closes no connection
            self.keeper.stop()
            self.clear()

    def unplug_cable(self) -> None:
        subprocess.run(self.site.inside("ip", "link", "delete", self.name), capture_output=True)

    def clear(self) -> None:
        """Ends what is left of the last boot. Its namespaces and mounts go with its processes."""
        cgroups.remove(self.groups.values())
        self.unplug_cable()

    def ssh_command(self, user: str = "root") -> list[str]:
        options = {
            "UserKnownHostsFile": f'"{self.known_hosts}"',
            "StrictHostKeyChecking": "yes",
            "IdentityFile": f'"{self.site.ssh_key}"',
            "IdentitiesOnly": "yes",
            "IdentityAgent": "none",
            "BatchMode": "yes",
            "KexAlgorithms": "curve25519-sha256",  # the default costs ten times the CPU
            "LogLevel": "ERROR",
            "ConnectTimeout": "3",
            "ServerAliveInterval": "3",
        }
        flags = [f"-o{name}={value}" for name, value in options.items()]
        return ["ssh", "-F", "none", *flags, f"{user}@{self.address}"]
