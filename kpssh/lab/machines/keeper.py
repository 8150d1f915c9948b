"""A real host's firmware: `python -m kpssh.lab.machines.keeper DIRECTORY HOST` runs while the host does.

In a PID namespace, reboot(2) does not touch the machine. It ends the namespace's first process, with
SIGHUP for a restart and SIGINT for a halt, and that is how the keeper tells them apart.
"""

import ctypes
import os
import signal
import sys
import traceback
import uuid
from pathlib import Path

from kpssh.lab import network
from kpssh.lab.errors import call
from kpssh.lab.machines import cgroups
from kpssh.lab.machines.disk import PLAIN
from kpssh.lab.machines.machine import Machine
from kpssh.lab.site import GATEWAY, Site

NEW_MOUNT, NEW_CGROUP, NEW_UTS, NEW_IPC = 0x20000, 0x2000000, 0x4000000, 0x8000000
NEW_PID, NEW_NET = 0x20000000, 0x40000000
READ_ONLY, REMOUNT, BIND, RECURSIVE, PRIVATE, SHARED = 1, 32, 1 << 12, 1 << 14, 1 << 18, 1 << 20
DETACH, SET_PARENT_DEATH_SIGNAL = 2, 1

# The kubelet insists on these, so it is shown private copies. The kernel's own are never written.
KERNEL_SETTINGS = {
    "vm/overcommit_memory": "1",
    "vm/panic_on_oom": "0",
    "kernel/panic": "10",
    "kernel/panic_on_oops": "1",
    "kernel/keys/root_maxkeys": "1000000",
    "kernel/keys/root_maxbytes": "25000000",
}

libc = ctypes.CDLL(None, use_errno=True)


def syscall(name: str, *arguments: str | int | None) -> None:
    values = [a.encode() if isinstance(a, str) else a and ctypes.c_ulong(a) for a in arguments]
    if getattr(libc, name)(*values) < 0:
        raise OSError(ctypes.get_errno(), f"{name}{arguments}: {os.strerror(ctypes.get_errno())}")


def mount(kind: str, target: str, options: str | None = None, flags: int = 0) -> None:
    Path(target).mkdir(exist_ok=True)
    syscall("mount", kind, target, kind, flags, options)


def bind(source: str, target: str) -> None:
    syscall("mount", source, target, None, BIND, None)


def remount(target: str, flags: int) -> None:
    syscall("mount", None, target, None, flags, None)


def plug_in_cable(machine: Machine) -> None:
    """Every boot has a new network namespace, so firewall rules and devices are lost as on a real one."""
    commands = (
        f"link add eth0 address {machine.mac} type veth peer name {machine.name} netns {os.getppid()}",
        f"address add {machine.address}/24 dev eth0",
        "link set lo up",
        "link set eth0 up",
        f"route add default via {GATEWAY}",
    )
    call("ip", "-batch", "-", input="\n".join(commands))
    network.ip(
        machine.site,
        f"link set {machine.name} master br0 up",
        f"route replace {machine.pod_subnet} via {machine.address}",
    )


def mount_devices() -> None:
    mount("tmpfs", "dev", "mode=755")
    for name in ("null", "zero", "full", "random", "urandom", "tty"):
        Path("dev", name).touch()
        bind(f"/dev/{name}", f"dev/{name}")
    mount("devpts", "dev/pts", "newinstance,ptmxmode=666,gid=5,mode=620")
    mount("tmpfs", "dev/shm")
    Path("dev/ptmx").symlink_to("pts/ptmx")
    Path("dev/kmsg").symlink_to("null")


def mount_proc() -> None:
    """Kernel-wide settings are read-only. Those under net/ belong to the host's own namespace."""
    mount("proc", "proc")
    bind("proc/sys", "proc/sys")
    bind("proc/sys/net", "proc/sys/net")
    remount("proc/sys", REMOUNT | BIND | READ_ONLY)
    if Path("proc/sysrq-trigger").exists():
        bind("dev/null", "proc/sysrq-trigger")
    mount("tmpfs", "run", "mode=755")
    for key, value in {**KERNEL_SETTINGS, "kernel/random/boot_id": str(uuid.uuid4())}.items():
        copy = Path("run/lab", key)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(f"{value}\n")
        bind(str(copy), f"proc/sys/{key}")


def mount_cgroups(hierarchies: list[str]) -> None:
    top = "sys/fs/cgroup"
    if hierarchies == [""]:
        mount("cgroup2", top)
        return
    mount("tmpfs", top, "mode=755")
    for controllers in hierarchies:
        name = controllers.removeprefix("name=")
        if not controllers:
            mount("cgroup2", f"{top}/unified")
        else:
            mount("cgroup", f"{top}/{name}", controllers if name == controllers else f"none,{controllers}")
        for alias in name.split(",") if "," in name else ():
            Path(top, alias).symlink_to(name)
    remount(top, REMOUNT | READ_ONLY)


def become_init(machine: Machine) -> None:
    for group in machine.groups.values():
        (group / "cgroup.procs").write_text("0")
    syscall("unshare", NEW_MOUNT | NEW_CGROUP | NEW_UTS | NEW_IPC)
    remount("/", RECURSIVE | PRIVATE)
    os.chdir(machine.disk)  # relative paths, because overlay options cannot hold a comma or a colon
    mount("overlay", "root", "lowerdir=image,upperdir=upper,workdir=work")
    os.chdir("root")
    for name in PLAIN:
        Path("var/lib", name).mkdir(exist_ok=True)
        bind(str(machine.disk / name), f"var/lib/{name}")
    mount_devices()
    mount_proc()
    mount("sysfs", "sys", flags=READ_ONLY)
    mount_cgroups(list(machine.groups))
    call("pivot_root", ".", "mnt")
    syscall("umount2", "/mnt", DETACH)
    remount("/", RECURSIVE | SHARED)
    os.execve("/sbin/init", ["/sbin/init"], {"container": "lab"})


def run_once(machine: Machine) -> bool:
    """Boots the host, waits for its end, and says whether it asked for a restart."""
    machine.clear()
    for group in machine.groups.values():
        cgroups.make(group)
    # A process can unshare its PID namespace only once, so each boot gets an intermediate child.
    if between := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(between, 0)[1]) == signal.SIGHUP
    try:
        syscall("prctl", SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        syscall("unshare", NEW_NET)
        plug_in_cable(machine)
        syscall("unshare", NEW_PID)
        if init := os.fork():
            os._exit(os.WTERMSIG(os.waitpid(init, 0)[1]))
        syscall("prctl", SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        become_init(machine)
    except Exception:
        traceback.print_exc()
    os._exit(0)


def main(directory: str, name: str) -> None:
    os.umask(0o022)
    machine = Machine(Site.load(Path(directory)), name)
    while run_once(machine):
        print("restarting", flush=True)
    machine.clear()
    print("halted")


if __name__ == "__main__":
    main(*sys.argv[1:])
