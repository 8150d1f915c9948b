"""The `kpssh` command."""

import atexit
import gc
import logging
import sys

from typer.completion import completion_init  # type: ignore[attr-defined]

from kpssh.api.errors import KpsshError
from kpssh.cli.common.lazy import lazy_app
from kpssh.cli.common.output import printable

SECTIONS = {
    "Start here": {
        "assess": "Say which Nodes of the current cluster could sleep.",
        "host": "Adopt, add, remove, park and power hosts.",
        "run": "Run all four processes, on one machine with a kubeconfig.",
        "status": "Show the hosts, the pending pods and what is being saved.",
        "why": "Explain what a pod is waiting for, or why a host is as it is.",
        "savings": "Show the energy, vCPU-hours and money saved.",
        "doctor": "Look for faults in the set-up, and say how to fix each.",
    },
    "Set up": {
        "init": "Prepare the current cluster for blank hosts.",
        "device": "Register the switches, PDUs and plugs that power hosts.",
        "profile": "Show, check and sign join profiles.",
        "crds": "Print or install the CustomResourceDefinitions.",
        "shim": "Print the shim that Verified hosts run.",
        "completion": "Print the completion script for a shell.",
    },
    "Look closer": {
        "history": "Show each change of a host's state, and why it happened.",
        "dashboard": "Serve a live, read-only page of the fleet on loopback.",
        "plan": "Show which hosts would join, for a cluster or for manifests.",
        "version": "Print the version.",
    },
    "Operate": {
        "pause": "Stop kpssh from removing or switching off anything by itself.",
        "resume": "End the pause.",
        "notify": "Send a test notification.",
        "key": "Replace the SSH key that kpssh logs in with.",
        "drain": "Take every host out of the cluster, before uninstalling.",
    },
    "Run a single process": {
        "probe": "Run the probe process.",
        "provider": "Run the provider process.",
        "reaper": "Run the reaper process.",
        "power": "Run the power process.",
    },
    "Try it on this machine": {
        "demo": "Watch a worker be adopted, sleep, and wake for a pod.",
        "lab": "Run a real cluster with hosts on this machine.",
    },
}

app = lazy_app("kpssh.cli", SECTIONS, "An agentless autoscaler for machines that already exist.")


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for each in error.exceptions for leaf in _leaves(each)]
    return [error]


def main() -> None:
    """Exits with 1 for a failure, 2 for bad usage, 130 on Ctrl-C and 141 on a closed pipe."""
    # Nearly all that a command allocates is its imports, so garbage collection would only cost time.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    # Without a handler, Python prints the warnings that are meant for a process's log.
    logging.getLogger("kpssh").addHandler(logging.NullHandler())
    completion_init()
    try:
        app(["version"] if sys.argv[1:] == ["--version"] else None, prog_name="kpssh")
    except* KpsshError as group:
        for message in dict.fromkeys(map(str, _leaves(group))):
            print("error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
        status = 1
    except* KeyboardInterrupt:
        status = 130
    sys.exit(status)
