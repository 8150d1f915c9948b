"""Reads what the probe printed. A login script may have printed anything around it."""

import base64
import re
from datetime import datetime

from kpssh.ssh.errors import ProbeFailed
from kpssh.ssh.hardware import read_identity, read_macs, valid_mac
from kpssh.ssh.model import Facts, Kubelet, LastPhase
from kpssh.ssh.outcome import LOGIN_SCRIPT_FIX
from kpssh.ssh.redact import tail
from kpssh.ssh.work import read_work

_HEAD = re.compile(r"^([1-9]\d{0,5})\n([1-9]\d{0,12})\n([A-Za-z]\w{0,31})\n([a-z-]{0,32})$", re.M | re.ASCII)
_EXTRA = re.compile(r"^([a-z_]+)=([!-~]{1,512})$", re.M)
_TEXT = re.compile(r"^([a-z_]+)=(.+)$", re.M)
_ARCH = {
    "x86_64": "amd64",
    "aarch64": "arm64",
    "armv6l": "arm",
    "armv7l": "arm",
    "armv8l": "arm",
    "i686": "386",
}
_RUNNING = {"active", "activating", "reloading", "refreshing", "deactivating"}


def parse_facts(output: bytes, fingerprint: str) -> Facts:
    text = output.decode(errors="replace").replace("\r\n", "\n")
    heads = list(_HEAD.finditer(text))
    if not heads:
        raise ProbeFailed(
            f"the probe printed {tail(output)[-200:]!r}, not the host's facts: "
            f"{LOGIN_SCRIPT_FIX}, and that execMode suits its sshd"
        )
    cpus, kilobytes, machine, state = heads[-1].groups()
    pairs = _EXTRA.findall(text, heads[-1].end())
    extra = dict(reversed(pairs))

    def number(key: str) -> int | None:
        value = extra.get(key, "")
        return int(value) if value.isdigit() and len(value) < 20 else None

    def flag(key: str) -> bool | None:
        return {"0": False, "1": True}.get(extra.get(key, ""))

    units = [_kubelet(value) for key, value in pairs if key == "unit"]
    if not any(unit.unit == "kubelet" for unit in units):
        units.insert(0, Kubelet("kubelet", state in _RUNNING, None))
    clock, uptime = number("clock"), number("uptime_cs")
    last = re.fullmatch(r"(\w+),([\w.-]+),(\d{1,15})", extra.get("last_phase", ""))
    lines = _TEXT.findall(text, heads[-1].end())
    return Facts(
        cpus=int(cpus),
        memory=int(kilobytes) * 1024,
        arch=_ARCH.get(machine, machine),
        fingerprint=fingerprint,
        kubelets=tuple(unit for unit in units if unit.active or unit.enabled),
        boot_id=extra.get("boot_id"),
        kubelet_server=extra.get("kubelet_server"),
        memory_cgroup=flag("memory_cgroup"),
        clock=None if clock is None else float(clock),
        work=read_work(lines),
        identity=read_identity(lines),
        macs=read_macs(lines),
        link_mac=valid_mac(extra.get("link_mac", "")),
        unarmed=tuple(value.lower() for key, value in pairs if key == "unarmed"),
        uptime=None if uptime is None else uptime / 100,
        stopping=flag("stopping"),
        reboot_required=flag("reboot_required"),
        disk=number("disk") or None,
        hostname=extra.get("hostname"),
        login_stamp=number("login_stamp"),
        last_phase=LastPhase(last[1], last[2], int(last[3])) if last else None,
        certificate=_validity(dict(lines).get("certificate")),
    )


def _validity(encoded: str | None) -> tuple[datetime, datetime] | None:
    if not encoded:
        return None
    from cryptography import x509

    try:
        certificate = x509.load_der_x509_certificate(base64.b64decode(encoded))
    except ValueError:
        return None
    return certificate.not_valid_before_utc, certificate.not_valid_after_utc


def _kubelet(value: str) -> Kubelet:
    unit, state, enablement, *_ = f"{value},,".split(",")
    return Kubelet(unit, state in _RUNNING, enablement.startswith("enabled"))
