"""What a simulated host does with a probe or a phase: the shim's lock and fence, then the phase's effect."""

import asyncio
import typing
from collections.abc import Callable

from kpssh.api.profile import PhaseName
from kpssh.api.values.clock import monotonic
from kpssh.api.values.duration import utcnow
from kpssh.lab.sim.control import mac_of
from kpssh.lab.sim.host import Host
from kpssh.lab.sim.objects import DISK, KubeletConfig
from kpssh.lab.sim.wire import Exit, Request
from kpssh.ssh import Refused, check_signature

_MACHINES = {"amd64": "x86_64", "arm64": "aarch64", "arm": "armv7l"}
_WORK = {
    "LoggedIn": "login=pts/0 alice",
    "Inhibited": 'inhibitors=a(ssssuu) 1 "shutdown" "backup" "copying the disk" "block" 0 700',
    "PackageManager": "packages=- root dpkg",
}


def admit(host: Host, request: Request) -> None:
    behaviour = host.behaviour
    if behaviour.sudo_password:
        raise Exit(1, "sudo: a password is required\n")
    if behaviour.allowed_signers and not request.verified:
        raise Exit(4, "kpssh: this login only takes kpssh envelopes, of version 1\n")
    if request.phase == "probe" or (
        request.phase == "load" and not (behaviour.old_shim and request.verified)
    ):
        return
    lacking = ("fetch", "maintain", "reboot", "poweroff", "suspend") if behaviour.old_shim else ()
    if request.phase not in typing.get_args(PhaseName) or request.phase in lacking:
        raise Exit(5, "kpssh: unknown phase\n")
    if behaviour.allowed_signers:
        try:
            now = utcnow()
            check_signature(request.phase, request.script, request.signature, behaviour.allowed_signers, now)
        except Refused:
            raise Exit(2, "kpssh: the script is not signed by a key in allowed_signers\n") from None


def probe(host: Host) -> str:
    behaviour = host.behaviour
    own = "active" if host.kubelet else "inactive"
    state = (
        "active" if behaviour.foreign_kubelet == "kubelet" else own if host.unit == "kubelet" else "inactive"
    )
    lines = [behaviour.cpus, behaviour.memory // 1024, _MACHINES.get(behaviour.arch, behaviour.arch), state]
    if not behaviour.old_shim:
        if behaviour.foreign_kubelet:
            lines.append(f"unit={behaviour.foreign_kubelet},active,enabled")
            lines.append(f"kubelet_server={behaviour.foreign_server or ''}")
        if behaviour.foreign_kubelet != "kubelet":
            lines.append(f"unit={host.unit},{own},{'enabled' if host.kubelet_enabled else 'disabled'}")
        if host.kubelet and host.config:
            lines.append(f"kubelet_server={host.config.get('CLUSTER_ENDPOINT') or host.api.server}")
        machine = behaviour.machine or host.name
        facts = {
            "boot_id": host.boot_id,
            "hostname": host.name,
            "memory_cgroup": int(behaviour.memory_cgroup),
            "stopping": int(host.stopping),
            "reboot_required": int(host.updated_in == host.boot_id),
            "phase": host.phase if host.phase in ("install", "maintain") else "",
            "board_serial": f"sim-{machine}",
            "nic": f"eth0,{mac_of(machine)}",
            "via": "eth0",
            "link_mac": mac_of(machine),
            "uptime_cs": int((monotonic() - host.booted) * 100),
            "disk": DISK,
            "last_phase": host.last_phase,
            "certificate": behaviour.certificate,
            "clock": int(utcnow().timestamp() + behaviour.clock_skew),
        }
        lines += [f"{key}={value}" for key, value in facts.items()]
        lines += [f"login=pts/{number + 1} alice" for number in range(behaviour.logins)]
        lines += [_WORK[kind] for kind in behaviour.work]
    return "".join(f"{line}\n" for line in lines)


async def load(host: Host, seconds: float) -> None:
    host.record("load", seconds=seconds)
    host.loads += 1
    try:
        await asyncio.sleep(seconds)
    finally:
        host.loads -= 1


async def run_phase(host: Host, request: Request, say: Callable[[str], None]) -> None:
    deadline = asyncio.get_running_loop().time() + request.timeout
    try:
        async with asyncio.timeout_at(deadline):
            await host.lock.acquire()
    except TimeoutError:
        raise Exit(8, "kpssh: an earlier phase is still running\n") from None
    try:
        await _run_locked(host, request, say, deadline)
    finally:
        host.lock.release()


async def _run_locked(host: Host, request: Request, say: Callable[[str], None], deadline: float) -> None:
    which = {"phase": request.phase, "fence": request.fence, "epoch": request.epoch}
    if not host.behaviour.old_shim:
        last = host.epochs.get(request.fence, 0)
        if request.epoch < last:
            host.record("refused_epoch", **which, last=last)
            raise Exit(6, f"kpssh: epoch {request.epoch} is older than {last}, which this host has seen\n")
        host.epochs[request.fence] = request.epoch
        if request.phase in ("join", "leave", "uninstall"):
            host.last_phase = f"{request.phase},{request.fence},{request.epoch}"
        say("kpssh: started\n")
    secret = ("KPSSH_SECRET_", "KPSSH_BOOTSTRAP_TOKEN")
    which["node_name"] = request.env.get("KPSSH_NODE_NAME") or (host.config and host.config.node_name)
    host.record(
        "phase_start",
        **which,
        env={name: value for name, value in request.env.items() if not name.startswith(secret)},
        token_id=request.env.get("KPSSH_BOOTSTRAP_TOKEN", "").rpartition(".")[0],
        verified=request.verified,
        foreign_kubelet=host.behaviour.foreign_kubelet,
    )
    start, outcome, host.phase = utcnow().timestamp(), "interrupted", request.phase
    try:
        async with asyncio.timeout_at(deadline):
            failure = await _script(host, request)
        outcome = "success" if failure is None else "error"
    except TimeoutError:
        outcome = "timeout"
        raise Exit(7, "\nkpssh: timed out\n") from None
    finally:
        host.phase = None
        host.record("phase_end", **which, start=start, outcome=outcome)
    if failure is not None:
        raise Exit(10, f"{failure}\n\nkpssh: exit status {host.behaviour.fail_status}\n")


async def _script(host: Host, request: Request) -> str | None:
    """The text of its failure, if it fails."""
    phase = typing.cast(PhaseName, request.phase)
    await asyncio.sleep(host.behaviour.delay.get(phase, 0))
    while phase in host.behaviour.hold:
        await host.changed.wait()
    failure = host.behaviour.fail.get(phase)
    if failure is None or host.behaviour.half_fail:
        # It runs no script, so it tells those of the profile `existing` by what they mention.
        if "worker_unit" in request.script or "/var/lib/kpssh/last-phase" in request.script:
            _on_worker(host, phase)
        else:
            _take_effect(host, phase, request.env)
    return failure


def _on_worker(host: Host, phase: PhaseName) -> None:
    if phase == "join" and not host.kubelet:
        host.enable_kubelet()
    elif phase == "leave":
        host.stop_kubelet()
    elif phase == "uninstall":
        host.last_phase = ""


def _take_effect(host: Host, phase: PhaseName, env: dict[str, str]) -> None:
    match phase:
        case "install":
            host.installed = True
        case "join":
            host.stop_kubelet()
            name = host.behaviour.node_name or env.get("KPSSH_NODE_NAME") or host.name
            host.config = KubeletConfig(
                name, env.get("KPSSH_PROVIDER_ID") or f"simulated:///{host.name}", env
            )
            host.enable_kubelet()
        case "maintain" if host.behaviour.update_needs_reboot:
            host.updated_in = host.boot_id
        case "leave" | "uninstall":
            host.disable_kubelet()
            host.installed &= phase == "leave"
        case "reboot" | "poweroff":
            host.shut_down(restart=phase == "reboot")
