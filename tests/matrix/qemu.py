"""Turns a lab host into an emulated machine with its own kernel and disk."""

import shlex

from kpssh.lab.errors import call
from kpssh.lab.site import GATEWAY

NETWORK = """\
[Unit]
Wants=sys-subsystem-net-devices-eth0.device
After=sys-subsystem-net-devices-eth0.device
Before=ssh.service
[Service]
Type=oneshot
ExecStart=ip address add {address}/24 dev eth0
ExecStart=ip link set eth0 up
ExecStart=ip route add default via {gateway}
"""


def emulate(machine, image):
    """Call it on a host that is off and has a fresh disk. Returns the file that is its disk."""
    staging, disk = machine.disk / "staging", machine.disk / "disk.img"
    call("cp", "-a", image, staging)
    units = machine.disk / "upper/etc/systemd/system"
    for unit in ("systemd-udevd", "systemd-sysctl", "systemd-modules-load"):
        (units / f"{unit}.service").unlink()
    (units / "network.service").write_text(NETWORK.format(address=machine.address, gateway=GATEWAY))
    (units / "multi-user.target.wants").mkdir()
    (units / "multi-user.target.wants/network.service").symlink_to("../network.service")
    call("cp", "-a", "--remove-destination", f"{machine.disk}/upper/.", staging)
    call("mkfs.ext4", "-q", "-d", staging, disk, "4G")
    options = {
        "accel": "tcg",
        "cpu": "max",
        "smp": "1",
        "m": "3072",
        "display": "none",
        "serial": "stdio",
        "monitor": f"unix:{machine.disk}/monitor,server,nowait",
        "kernel": next(image.glob("boot/vmlinuz-*")),
        "initrd": next(image.glob("boot/initrd.img-*")),
        "append": "root=/dev/vda rw console=ttyS0 net.ifnames=0 mitigations=off",
        "drive": f"file={disk},format=raw,if=virtio",
        "netdev": f"tap,id=lan,ifname={machine.name},script=no,downscript=no",
        "device": f"virtio-net-pci,netdev=lan,mac={machine.mac}",
    }
    qemu = [
        "qemu-system-x86_64",
        *(str(word) for name, value in options.items() for word in (f"-{name}", value)),
    ]
    machine.firmware.write_text(
        "#!/bin/sh -e\n"
        f"ip link show {machine.name} >/dev/null 2>&1 || ip tuntap add {machine.name} mode tap\n"
        f"ip link set {machine.name} master br0 up\n"
        f"exec {shlex.join(qemu)}\n"
    )
    machine.firmware.chmod(0o755)
    return disk
