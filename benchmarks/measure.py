"""What the benchmarks share: statistics, what /proc says of a process, and how a result is printed."""

import json
import math
import os
import statistics
from collections import Counter
from pathlib import Path

from kpssh.fleet.runtime.supervisor import PROCESSES
from kpssh.lab import manifests

median = statistics.median


def p95(values):
    return sorted(values)[math.ceil(0.95 * len(values)) - 1]


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes(process, field):
    """`field` is one of `/proc/PID/status`, where `VmHWM` is the peak."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def writes_since(audit_log, offset):
    """By the four processes, for each resource."""
    with audit_log.open("rb") as file:
        file.seek(offset)
        entries = [
            json.loads(line) for line in file if b'"userAgent":"kpssh-' in line and line.endswith(b"\n")
        ]
    ours = [each for each in entries if each["userAgent"].removeprefix("kpssh-") in PROCESSES]
    return Counter(
        each["objectRef"]["resource"] for each in ours if each["verb"] not in ("get", "list", "watch")
    )


def report(what, value, unit, *, most=math.inf, least=-math.inf, baseline=""):
    target = f"at most {most:g}" if most < math.inf else f"at least {least:g}" if least > -math.inf else ""
    verdict = "" if not target else "met" if least <= value <= most else "MISSED"
    print(f"{what:62}{value:9.2f} {unit:6}{target:15}{verdict:8}{baseline}".rstrip(), flush=True)


def add_control_plane_node(cluster):
    """With no Node at all, kube-scheduler retries a pod on a timer, and not when a Node appears."""
    cluster.apply(manifests.manifest("v1", "Node", "control-plane", spec={"unschedulable": True}))
