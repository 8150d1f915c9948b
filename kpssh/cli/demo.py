"""`kpssh demo`: the whole story in a throwaway lab. Every line reports something read from the cluster."""

import json
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kpssh.api import names
from kpssh.cli.lab import Simulated, choose_simulated, unwind_on_signals

if TYPE_CHECKING:
    from kpssh.lab import Lab


BUSY, IDLE = WORKERS = ("host-1", "host-2")
PODS = "/api/v1/namespaces/default/pods"


def _is_ready(pod: dict[str, Any]) -> bool:
    conditions = pod.get("status", {}).get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


class Show:
    """Waits for one thing after another, and prints each with the time since the act began."""

    def __init__(self, lab: "Lab") -> None:
        from rich.console import Console

        self.lab = lab
        self.console = Console(markup=False, highlight=False, soft_wrap=True)
        self.began = time.monotonic()

    def act(self, title: str) -> None:
        self.console.print(f"\n{title}", style="bold")
        self.began = time.monotonic()

    def line(self, text: str) -> None:
        self.console.print(f"  {time.monotonic() - self.began:5.1f} s  {text}")

    def until(self, what: str, condition: Callable[[], object]) -> None:
        from kpssh.lab.errors import wait_for

        def met() -> object:
            self.lab.controllers.check()
            return condition()

        with self.console.status(f"waiting for {what}"):
            wait_for(met, what, timeout=120, every=0.1)

    def kpssh(self, *words: str) -> None:
        """Runs a command as the user would, and prints what it says."""
        from kpssh.lab.errors import LabError

        self.console.print(f"  $ kpssh {shlex.join(words)}", style="cyan")
        result = self.lab.run([sys.executable, "-m", "kpssh", *words])
        if result.returncode:
            raise LabError(f"`kpssh {words[0]}` failed: {result.stderr.strip()}")
        for line in result.stdout.splitlines():
            self.console.print(f"  {line}".rstrip())

    def node(self, name: str) -> dict[str, Any]:
        return next(each for each in self.lab.items("/api/v1/nodes") if each["metadata"]["name"] == name)

    def runs(self, pod: str) -> bool:
        return any(each["metadata"]["name"] == pod and _is_ready(each) for each in self.lab.items(PODS))

    def power(self, name: str) -> str | None:
        hosts = (host for host in self.lab.ssh_hosts() if host["metadata"]["name"] == name)
        return next((host.get("status", {}).get("power", {}).get("state") for host in hosts), None)


def _pod(name: str, **selector: str) -> dict[str, Any]:
    from kpssh.lab import manifests

    pod = manifests.pod(name)
    pod["spec"]["nodeSelector"] = selector
    return pod


def set_the_scene(show: Show) -> None:
    from kpssh.lab import kubeadm
    from kpssh.lab.switch import Switch

    lab, switch = show.lab, Switch(show.lab)
    joined = "simulated workers" if lab.simulated else "workers that kubeadm joins"
    show.act(f"The cluster has two {joined}. They are behind a PoE switch, which is a real snmpd.")
    switch.install()
    for name in WORKERS:
        switch.plug(name)
        kubeadm.join(lab, name)
    lab.kubectl("label", "node", IDLE, "disk=ssd")
    lab.apply(*switch.manifests(), _pod("database", **{names.HOSTNAME: BUSY}))
    show.until("the pod to run", lambda: show.runs("database"))
    show.line(f"{BUSY} runs the pod database, and {IDLE}, which has the label disk=ssd, runs nothing")


def adopt(show: Show) -> None:
    from kpssh.lab.switch import NAME, Switch

    lab = show.lab
    show.act("Which of them could sleep?")
    show.kpssh("assess", "--watts", "35", "--price", "0.30")
    show.act(f"kpssh adopts {IDLE}. The demo then shortens the pool's wait from 2m to 5s.")
    port = ["--port", str(lab.sim.state(IDLE)["port"])] if lab.simulated else []
    power = ["--device", NAME, "--policy", "OnDemand", "--idle-after", "5s"]
    show.kpssh("host", "adopt", IDLE, "--user", "kpssh", *port, *power)
    hurried = {
        f"nodepool/{names.EXISTING}": {"disruption": {"consolidateAfter": "5s"}},
        f"sshhost/{IDLE}": {"power": {"haltGrace": "2s"}},
    }
    for target, spec in hurried.items():
        lab.kubectl(
            "-n", names.DEFAULT_NAMESPACE, "patch", target, "--type=merge", "-p", json.dumps({"spec": spec})
        )
    show.until("the drain", lambda: show.node(IDLE)["spec"].get("unschedulable"))
    show.line(f"{IDLE} is idle, so it is cordoned and drained")
    show.until("the halt", lambda: show.power(IDLE) in ("Halting", "Off"))
    show.line(f"{IDLE} is told to halt")
    show.until("the host to fall silent", lambda: show.power(IDLE) == "Off")
    when = "while it ran" if Switch(lab).journal(IDLE)[-1]["running"] else "after it had halted"
    show.line(f"the switch has cut its port, {when}; its Node is kept")


def wake(show: Show) -> None:
    lab, uid = show.lab, show.node(IDLE)["metadata"]["uid"]
    show.act("A pod arrives that needs disk=ssd.")
    lab.apply(_pod("hello", disk="ssd"))
    show.until("the host to be woken", lambda: show.power(IDLE) != "Off")
    show.line(f"{IDLE} gets power, and boots")
    show.until("the pod to run", lambda: show.runs("hello"))
    same = "the same Node" if show.node(IDLE)["metadata"]["uid"] == uid else "a new Node"
    show.line(f"pod hello is Running{' (simulated)' if lab.simulated else ''}, on {same}")
    if not lab.simulated:
        answer = lab.kubectl("exec", "hello", "--", "sh", "-c", 'echo "I am $(hostname) at $(hostname -i)"')
        show.line(f"its container says: {answer.strip()}")


def release(show: Show) -> None:
    show.act("The worker is given back.")
    show.kpssh("host", "release", IDLE)
    meta = show.node(IDLE)["metadata"]
    marks = sum(names.GROUP in key for key in (*meta["labels"], *meta.get("annotations", ())))
    state = "still runs" if show.runs("hello") else "has stopped"
    show.line(f"its Node has {marks} marks of kpssh, and pod hello {state}")


def demo(simulated: Simulated = False) -> None:
    """Watch a worker be adopted, sleep, wake for a pod and be released. The lab is removed afterwards."""
    from kpssh.lab import Lab

    unwind_on_signals()
    directory = Path(tempfile.mkdtemp(prefix="kpssh-demo-"))
    print(f"The lab is in {directory}; if the demo fails, its logs stay there.")
    began = time.monotonic()
    lab = Lab.up(directory, len(WORKERS), choose_simulated(simulated), fleet=False, say=print)
    try:
        print(f"The lab is up after {time.monotonic() - began:.1f} s")
        show = Show(lab)
        for act in (set_the_scene, adopt, wake, release):
            act(show)
    finally:
        lab.down()
    shutil.rmtree(directory)
    print("\nThe lab is removed. `kpssh lab up --power` starts one to keep.")
