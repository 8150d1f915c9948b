"""The fleet under test, and the record of all that happens to it."""

import csv
import itertools
import json
import secrets
import subprocess
import threading
import time
from contextlib import suppress

import urllib3
import yaml

from kpssh.api import holds, names
from kpssh.api.core import Node, Secret
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim, NodePool
from kpssh.api.pod import Pod
from kpssh.api.profile import SSHJoinProfile
from kpssh.fleet.runtime.supervisor import PROCESSES
from kpssh.lab import manifests
from kpssh.lab.sim.control import SimError
from tests.chaos.evidence import CORDON, TWIN, Evidence
from tests.support import accidents, workers
from tests.support.api import Refused, collection, eventually
from tests.support.history import History
from tests.support.power import QUICK, Rack

ENVIRONMENT = {
    "LEASE_DURATION": "3s",
    "PROBE_INTERVAL": "3s",
    "PROBE_TIMEOUT": "2s",
    "REGISTRATION_TIMEOUT": "15s",
}
# Priority and fairness never throttles an administrator, so the processes act as this user.
USER = "chaos"
POWER = {"policy": "OnDemand", "idleAfter": "2s", "bootTimeout": "15s"}
RELEASED = names.HOLD + holds.RELEASE
JOURNAL, FAIL = "/var/log/phases", "/run/fail"
# Around each script, so that a real host keeps a record of its own, and can be made to fail.
WRAPPER = """\
note() { echo "$(date +%s.%N),PHASE,${KPSSH_NODE_NAME:-},$1,$2" >>JOURNAL; }
note phase_start ''
set +e
(set -e; [ ! -e FAIL-PHASE ] || { echo "made to fail, knowing ${KPSSH_SECRET_CODE:-}" >&2; exit 1; }
SCRIPT
)
status=$?
note phase_end "$([ $status = 0 ] && echo success || echo error)"
exit $status
"""


def recording_profile():
    profile = manifests.profile()
    scripts = profile["spec"]["scripts"]
    for phase in ("install", "join", "leave", "poweroff"):
        wrapper = WRAPPER.replace("JOURNAL", JOURNAL).replace("FAIL", FAIL).replace("PHASE", phase)
        scripts[phase] = wrapper.replace("SCRIPT", scripts[phase])
    return profile


class World:
    """Half of the hosts are behind the switch. One more runs someone else's kubelet, and has a Node.

    A third of the simulated hosts are adopted workers.
    """

    def __init__(self, cluster, real, simulated=12, replicas=2):
        self.cluster, self.lab, self.real, self.logs = cluster, cluster.lab, real, cluster.logs
        self.rack = Rack(cluster)
        self.code = secrets.token_hex(12)
        self.upsets, self.ticks = [], []
        self.command_lines = set()
        self._numbers = itertools.count(1)
        self._audit_from = self.lab.audit_log.stat().st_size
        self.history = History(cluster, SSHHost, NodeClaim, Node)
        self.history.follow(Secret, "kube-system", labelSelector=names.MANAGED)
        self.history.follow(Pod, labelSelector="app=job")
        threading.Thread(target=self._tick, daemon=True).start()

        self.workers = {}
        """The Node of each adopted worker, as its owner left it."""
        self.add_pool()
        if real:
            for host in self.lab.hosts:
                self.lab.sh(host, f"rm -f {JOURNAL}")
            self.switched = self.rack.add_real(*self.lab.hosts[1:], **POWER)
            self.hosts = [*cluster.add_real(self.lab.hosts[0]), *self.switched]
        else:
            half, delay = simulated // 3, {"join": 0.3, "leave": 0.2}
            self.switched = self.rack.add_simulated(half, POWER, boot_delay=0.5, delay=delay)
            self.hosts = [*cluster.add_simulated(half, cpu=2, delay=delay), *self.switched]
            for number in range(half):
                self._add_worker(f"worker-{number}", bool(number % 3), delay)
        (self.foreign,) = self.rack.add_simulated(1, POWER, foreign_kubelet="k3s", prefix="foreign")
        cluster.apply(manifests.manifest("v1", "Node", self.foreign))
        address = {"type": "InternalIP", "address": cluster.host(self.foreign).spec.address}
        cluster.patch(Node, self.foreign, {"status": {"addresses": [address]}})
        self.specs = {host.name: host.spec.dump() for host in cluster.hosts()}
        self._environment = ENVIRONMENT | {"KUBECONFIG": str(self._add_user())}
        self.processes = [
            cluster.start(name, env=self._environment) for name in PROCESSES for _ in range(replicas)
        ]

    def _add_worker(self, name, is_switched, delay):
        cluster = self.cluster
        unit, provider_id = ("k3s-agent", f"k3s://{name}") if is_switched else ("kubelet", "")
        workers.add_worker(
            cluster, name, {"own": name}, None, unit, provider_id, cpus=1, boot_delay=0.5, delay=delay
        )
        eventually(lambda: "beta.kubernetes.io/os" in cluster.get(Node, name).labels)  # a controller adds it
        self.workers[name] = cluster.get(Node, name)
        power = {"power": self.rack.switch.plug(name) | QUICK | POWER} if is_switched else {}
        cluster.apply(workers.host_manifest(cluster, name, **power))
        self.hosts.append(name)
        self.switched += [name] * is_switched

    def _add_user(self):
        """Returns its kubeconfig."""
        group = "rbac.authorization.k8s.io"
        role = {"apiGroup": group, "kind": "ClusterRole", "name": "cluster-admin"}
        subjects = [{"apiGroup": group, "kind": "User", "name": USER}]
        self.cluster.apply(
            manifests.manifest(f"{group}/v1", "ClusterRoleBinding", USER, roleRef=role, subjects=subjects)
        )
        config = yaml.safe_load(self.lab.site.kubeconfig.read_text())
        config["users"][0]["user"]["as"] = USER
        (path := self.logs / "kubeconfig").write_text(yaml.safe_dump(config))
        return path

    def _tick(self):
        """Notes etcd's revision, which tells of each later change that it was not made before now."""
        while self.history.is_open:
            with suppress(Refused, urllib3.exceptions.HTTPError):
                began, listed = time.time(), self.cluster.request("GET", "/api/v1/podtemplates", limit=1)
                self.ticks.append((began, int(listed["metadata"]["resourceVersion"])))
            time.sleep(0.1)

    def new_name(self, prefix):
        return f"{prefix}-{next(self._numbers)}"

    def add_pool(self):
        self.cluster.add_secret("join", code=self.code)
        self.cluster.add_pool(
            node_class={"joinSecretRef": {"name": "join"}}, disruption={"budgets": [{"nodes": "50%"}]}
        )
        self.cluster.apply(recording_profile(), *workers.pool_manifests())

    def add_what_is_missing(self):
        """A deleted object may outlast its fault, because a finalizer keeps it while hosts need it."""
        wanted = (NodePool, "lab"), (SSHJoinProfile, manifests.PROFILE), (Secret, "join")
        wanted += (NodePool, names.EXISTING), (SSHJoinProfile, names.EXISTING)
        if not all(self.cluster.get(*each) for each in wanted):
            self.add_pool()

    def add_host(self, name, spec=None):
        spec = spec or self.specs[name]
        self.cluster.apply(
            manifests.manifest(names.API_VERSION, "SSHHost", name, manifests.NAMESPACE, spec=spec)
        )

    def restart(self, index):
        (process := self.processes[index]).kill()
        self.processes[index] = self.cluster.start(process.name, env=self._environment)

    def uncordon(self, node):
        if (found := self.cluster.get(Node, node)) and CORDON in found.annotations:
            changes = {"metadata": {"annotations": {CORDON: None}}, "spec": {"unschedulable": None}}
            self.cluster.patch(Node, node, changes)

    def tidy(self):
        """Undoes what faults have written, which a restore of etcd brings back after they have ended."""
        cluster = self.cluster
        accidents.mend_writes(cluster)
        for api_version, kind in (
            ("batch/v1", "Job"),
            ("v1", "PersistentVolumeClaim"),
            ("v1", "PersistentVolume"),
        ):
            cluster.sweep(collection(api_version, kind))
        cluster.sweep(collection("v1", "Pod"), labelSelector="app in (odd,job)")
        for node in cluster.nodes():
            with suppress(Refused):
                self.uncordon(node.name)
        for host in cluster.hosts():
            with suppress(Refused):
                if host.name.endswith(TWIN):
                    cluster.delete(SSHHost, host.name)
                    continue
                cluster.annotate(
                    SSHHost, host.name, dict.fromkeys((names.MAINTENANCE, names.POWER_REQUEST, RELEASED))
                )
                if host.spec.power:
                    self.rack.set(host.name, outlet=self.specs[host.name]["power"]["outlet"])
        self.add_what_is_missing()

    def upset(self, subject, kind):
        """Notes the start of something that the checker must know of. Call the result at its end."""
        entry = {"subject": subject, "kind": kind, "start": time.time(), "end": float("inf")}
        self.upsets.append(entry)
        return lambda end=None: entry.update(end=end or time.time())

    def try_on(self, host, command):
        """Whether it succeeded on a real host, which may be down or cut off."""
        with suppress(subprocess.TimeoutExpired):
            return self.lab.machine(host).running and self.lab.ssh(host, command, timeout=2).returncode == 0
        return False

    def is_booting(self, host):
        if self.real:
            return self.lab.machine(host).running and not self.try_on(host, "true")
        state = self.cluster.sim.states().get(host)
        return state and state["powered"] and not (state["up"] or state["halted"])

    def is_halting(self, host):
        found = self.cluster.host(host)
        return not found or (found.status.power and found.status.power.state == "Halting")

    def halt_was_forgotten(self, host):
        """Whether it lies halted on a live outlet, and a restore has erased the record of that halt, or a
        clone has voided the proof of that outlet."""
        if not self.rack.switch.is_on(host) or self.rack.switch.runs(host) or self.is_booting(host):
            return False
        halts = [
            each.time
            for each in self.history.of(SSHHost)
            if each.object.name == host
            and each.object.status.power
            and each.object.status.power.step == "Asking"
        ]
        is_proved = (found := self.cluster.host(host)) and found.status.power and found.status.power.proved_by
        return bool(halts) and any(
            each["kind"] in ("restore", "status lost", *([] if is_proved else ["identity"]))
            and each["subject"] in (None, host)
            and each["end"] > halts[-1]
            for each in self.upsets
        )

    def join_was_forgotten(self, host):
        """Whether a restore has erased the SSHHost itself while that recorded a join."""
        versions = [each.object for each in self.history.of(SSHHost) if each.object.name == host]
        joined = [each for each in versions if each.status.membership]
        last = {each.uid: each for each in versions}
        return bool(joined) and joined[-1] is last[joined[-1].uid] and joined[-1].uid != versions[-1].uid

    def disable_kubelet(self, host):
        self.upset(host, "disabled by hand")()
        if self.real:
            self.lab.sh(host, "systemctl disable --now kubelet")
        else:
            self.cluster.sim.disable_kubelet(host)

    def register_again(self, worker):
        """Restarts the kubelet of a worker whose Node was deleted, as its owner would."""
        with suppress(SimError):  # it is off
            self.cluster.sim.start_kubelet(worker)

    def sample(self):
        """Command lines come and go, so those of kpssh and of real hosts are collected along the way."""
        keepers = [self.lab.machine(host).keeper.pid for host in self.hosts] if self.real else []
        ours = {pid for pid in (*(each.pid for each in self.processes if each.running), *keepers) if pid}
        # As a forest, so that a parent comes before its children.
        listing = subprocess.check_output(
            ["ps", "-eHww", "-o", "pid=,ppid=,args="], text=True, errors="replace"
        )
        for pid, parent, arguments in (line.split(None, 2) for line in listing.splitlines()):
            if ours & {int(pid), int(parent)}:
                ours.add(int(pid))
                self.command_lines.add(arguments)

    def journal(self):
        entries = self.cluster.sim.journal()
        for host in self.hosts if self.real else ():
            if not self.lab.machine(host).running:
                self.lab.boot(host)
            lines = self.lab.sh(host, f"cat {JOURNAL} 2>/dev/null || true").splitlines()
            rows = csv.DictReader(lines, ("time", "phase", "node_name", "event", "outcome"))
            entries += [{**row, "host": host, "time": float(row["time"])} for row in rows]
        return sorted(entries, key=lambda entry: entry["time"])

    def evidence(self):
        with self.lab.audit_log.open("rb") as log:
            log.seek(self._audit_from)
            ours = (line for line in log if b'"userAgent":"kpssh-' in line and line.endswith(b"\n"))
            audit = [json.loads(line) for line in ours if b'"verb":"delete"' in line or b"/eviction" in line]
        with self.rack.switch.state() as state:
            community = state["community"]
        tokens = {change.object.value("token-secret").decode() for change in self.history.of(Secret)}
        shown = {each.log.name: each.log.read_text() for each in self.cluster.processes}
        shown |= {"events": "\n".join(self.cluster.events()), "command lines": "\n".join(self.command_lines)}
        shown["metrics"] = "\n".join(each.http("/metrics")[1] for each in self.processes if each.running)
        shown["status"] = "\n".join(
            str(each.object.dump()) for each in self.history.changes if each.object.KIND != "Secret"
        )
        return Evidence(
            changes=[change for change in self.history.changes if change.object.KIND != "Secret"],
            ticks=list(self.ticks),
            journal=self.journal(),
            switchings=self.rack.switch.journal(),
            audit=audit,
            upsets=list(self.upsets),
            foreign=self.foreign,
            workers=self.workers,
            secrets={self.code, community, self.lab.site.ssh_key.read_text().splitlines()[3], *tokens},
            shown=shown,
        )
