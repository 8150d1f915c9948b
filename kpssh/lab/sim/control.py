"""Steers the simulated hosts from another process, with one JSON line each way on a unix socket."""

import contextlib
import hashlib
import json
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kpssh.api.errors import KpsshError

MEMORY = 2 * 2**30 + 64 * 2**20


class SimError(KpsshError):
    """The simulator is not running, or cannot do what was asked."""


def mac_of(name: str) -> str:
    return "02:01:" + hashlib.sha256(name.encode()).digest()[:4].hex(":")


@contextlib.contextmanager
def short_path(path: Path) -> Iterator[str]:
    """Another name for `path` that fits in the 108 bytes of a socket address."""
    directory = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{directory}/{path.name}"
    finally:
        os.close(directory)


class SimControl:
    """Behaviours, for `add` and `set`. Each lasts until it is set back to its default, shown here.

    Phases
        fail={}                  {"join": "text for stderr"}: the phase fails and does nothing
        fail_status=1            the exit status of a phase that fails
        half_fail=False          a failing phase has its effect first
        delay={}                 {"install": 2.5}: seconds that the phase takes
        hold=[]                  ["join"]: the phase starts, then waits until it is off this list.
                                 It outlives its connection, but not its timeout
    SSH
        silent=False             accepts TCP and never answers; cut off from the API as well
        ssh_partitioned=False    the same for SSH only
        api_partitioned=False    the kubelet runs, but does not reach the API
        changed_host_key=False   rejects_key=False   sudo_password=False
        allowed_signers=[]       public key lines: only signed envelopes run. With none, both modes do
        old_shim=False           four lines of facts, no epoch fence, no `reboot`, `poweroff` or load
    Power
        boot_delay=0.0           from power, or a reboot, to sshd
        halt_delay=0.1           from the end of `poweroff` or `reboot` to silence; `stopping` meanwhile
        never_boots=False        restarts_instead_of_halting=False        update_needs_reboot=False
    Facts
        cpus, memory, arch       logins=0   memory_cgroup=True   clock_skew=0.0 (seconds)
        work=[]                  any of "LoggedIn", "Inhibited" and "PackageManager"
        machine=None             a name: it reports the serial and the MAC of that host, not its own
        foreign_kubelet=None     a unit, such as "k3s", that is active and enabled
        foreign_server=None      the API URL that it reports
    The kubelet
        registers=True           False: it runs, and no Node appears
        ready=True               False: Ready=False, and no pod starts
        node_name=None           a name to register instead of KPSSH_NODE_NAME, as on EKS
        allocatable={}           {"memory": "1Gi"}: in place of what was promised
        extended={}              {"nvidia.com/gpu": "1"}: give it to `add` for at once, to `set` for later
        conditions={}            {"NetworkUnavailable": "False"}: more conditions on the Node
        certificate=""           its client certificate, as base64 DER
        pods_start=True          pods_terminate=True

    A state has: name, address, port, fingerprint, powered, halted, up, boot_id, phase (the one that is
    running), epochs, installed, kubelet_running, kubelet_enabled, registered, node_name, provider_id,
    loaded (its CPUs are busy), probes and connections (counts so far), and behaviour.

    A journal entry has `time` (Unix), `host` and `event`:
        phase_start    phase, fence, epoch, node_name, env (no secrets), token_id, verified, foreign_kubelet
        phase_end      phase, fence, epoch, node_name, start, outcome (success, error, timeout, interrupted)
        refused_epoch  phase, fence, epoch, last
        load           seconds
        power_on, boot (boot_id), reboot, halt
        cut            halted, up, kubelet_running, phase
        kubelet_start, kubelet_stop (node_name, provider_id), registered (node_name, provider_id, uid)
        kubelet_error  message: the API refused something, once for each message in a row
    """

    def __init__(self, socket_path: Path | str) -> None:
        self.socket_path = Path(socket_path)

    def wait_ready(self, timeout: float = 30) -> None:
        deadline = time.monotonic() + timeout
        while True:
            try:
                self._call("states", names=[])
                return
            except SimError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.02)

    def add(
        self, names: list[str], cpus: int = 1, memory: int = MEMORY, arch: str = "amd64", **behaviour: Any
    ) -> list[dict[str, Any]]:
        """Adds hosts that are up. Each gets a name, address, port and fingerprint; the user is `kpssh`."""
        behaviour = {"cpus": cpus, "memory": memory, "arch": arch, **behaviour}
        return list(self._call("add", names=list(names), behaviour=behaviour))

    def clear(self) -> None:
        """Removes every host, and empties the journal."""
        self._call("clear")

    def cut(self, name: str) -> None:
        self._call("act", name=name, action="cut")

    def boot(self, name: str) -> None:
        """Restores power. A host that has power stays as it is, even if it is halted."""
        self._call("act", name=name, action="power_on")

    def reboot(self, name: str) -> None:
        """Presses reset. A kubelet that is enabled registers again."""
        self._call("act", name=name, action="reboot")

    def join_by_hand(self, name: str, unit: str = "kubelet", provider_id: str = "") -> None:
        """Makes it a worker that someone else has joined, with a Node of its own name."""
        self._call("join_by_hand", name=name, unit=unit, provider_id=provider_id)

    def start_kubelet(self, name: str) -> None:
        """Enables and restarts the kubelet of the last join, as a person might."""
        self._call("act", name=name, action="enable_kubelet")

    def stop_kubelet(self, name: str) -> None:
        """Stops the kubelet and leaves it enabled."""
        self._call("act", name=name, action="stop_kubelet")

    def disable_kubelet(self, name: str) -> None:
        """As `systemctl disable --now kubelet` does."""
        self._call("act", name=name, action="disable_kubelet")

    def set(self, name: str, **behaviour: Any) -> None:
        self._call("set", name=name, behaviour=behaviour)

    def state(self, name: str) -> dict[str, Any]:
        return dict(self._call("states", names=[name])[name])

    def states(self) -> dict[str, dict[str, Any]]:
        return dict(self._call("states", names=None))

    def journal(self, name: str | None = None, since: int = 0) -> list[dict[str, Any]]:
        """In order, without the first `since` entries."""
        return list(self._call("journal", name=name, since=since))

    def _call(self, method: str, **arguments: Any) -> Any:
        try:
            with socket.socket(socket.AF_UNIX) as sock, short_path(self.socket_path) as path:
                sock.settimeout(120)
                sock.connect(path)
                sock.sendall(json.dumps({"method": method, "arguments": arguments}).encode() + b"\n")
                with sock.makefile("rb") as stream:
                    reply = json.loads(stream.readline())
        except (OSError, ValueError) as error:
            raise SimError(
                f"the simulated hosts do not answer at {self.socket_path} ({error}): is the lab up?"
            ) from None
        if "error" in reply:
            raise SimError(reply["error"])
        return reply["result"]
