"""One test's or benchmark's use of the shared lab: what it adds, and how that is taken away again."""

import base64
import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import urllib3

from kpssh.api import names
from kpssh.api.core import Node, Secret
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.pod import Pod
from kpssh.lab import byhand, manifests
from kpssh.lab.pause import IMAGE
from tests.support.api import Api, Refused, collection, eventually
from tests.support.forking import run_forked
from tests.support.processes import Process

CORE = ("probe", "provider", "reaper")
# In this order, so that nothing is made again after it was deleted.
SWEPT = (
    *(("apps/v1", kind, "default") for kind in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")),
    *(("batch/v1", kind, "default") for kind in ("CronJob", "Job")),
    ("autoscaling.x-k8s.io/v1beta1", "CapacityBuffer", "default"),
    ("v1", "PodTemplate", "default"),
    ("policy/v1", "PodDisruptionBudget", "default"),
    *(("v1", kind, "default") for kind in ("Pod", "PersistentVolumeClaim", "PersistentVolume", "Node")),
    *(("storage.k8s.io/v1", kind, "") for kind in ("VolumeAttachment", "StorageClass", "CSINode")),
    *(("karpenter.sh/v1", kind, "") for kind in ("NodeClaim", "NodePool")),
    ("karpenter.sh/v1alpha1", "NodeOverlay", ""),
    *(
        (names.API_VERSION, kind, None)
        for kind in ("SSHHost", "PowerDevice", "SSHNodeClass", "SSHJoinProfile", "HostRecord")
    ),
    *(("coordination.k8s.io/v1", "Lease", namespace) for namespace in (None, "kube-node-lease")),
    ("v1", "Secret", None),
    *(("v1", "Event", namespace) for namespace in ("default", names.DEFAULT_NAMESPACE)),
)


def merged(base, changes):
    """As a merge patch does it: None removes a key."""
    if not isinstance(changes, dict):
        return changes
    base = base if isinstance(base, dict) else {}
    both = base | {key: merged(base.get(key), value) for key, value in changes.items()}
    return {key: value for key, value in both.items() if value is not None}


def pod_manifest(name, cpu="500m", labels=None, annotations=None, **spec):
    meta = {"labels": labels or {}, "annotations": annotations or {}}
    return merged(manifests.pod(name, cpu), {"metadata": meta, "spec": spec})


def deployment_manifest(name, replicas, cpu="500m", annotations=None, **spec):
    labels = {"app": name}
    template = {
        "metadata": {"labels": labels, "annotations": annotations or {}},
        "spec": pod_manifest(name, cpu, **spec)["spec"],
    }
    body = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return manifests.manifest("apps/v1", "Deployment", name, "default", spec=body)


def daemon_set_manifest(name, cpu="10m", **spec):
    manifest = deployment_manifest(name, None, cpu, **spec) | {"kind": "DaemonSet"}
    del manifest["spec"]["replicas"]
    return manifest


def buffer_manifest(name, **spec):
    return manifests.manifest("autoscaling.x-k8s.io/v1beta1", "CapacityBuffer", name, "default", spec=spec)


def template_manifest(name, cpu="500m", **spec):
    template = {"spec": pod_manifest(name, cpu, **spec)["spec"]}
    return manifests.manifest("v1", "PodTemplate", name, "default", template=template)


def cron_job_manifest(name, schedule, cpu="500m", pod=None, job=None, **spec):
    """`pod` and `job` change those specs."""
    template = {"spec": pod_manifest(name, cpu, **{"restartPolicy": "Never", **(pod or {})})["spec"]}
    spec |= {"schedule": schedule, "jobTemplate": {"spec": {"template": template, **(job or {})}}}
    return manifests.manifest("batch/v1", "CronJob", name, "default", spec=spec)


def container(script, **fields):
    """The changes to a pod's spec that run a shell script, which SIGTERM ends unless it traps that."""
    command = ["/bin/sh", "-c", f"trap 'exit 0' TERM; {script}; sleep 2147483647 & wait"]
    return {"containers": [{"name": "main", "image": IMAGE, "command": command, **fields}]}


class Cluster(Api):
    def __init__(self, lab, logs, forked=False):
        """`forked` processes start sooner, but are no good for measuring memory or start-up."""
        super().__init__(lab.kubeconfig)
        self._forked = forked
        self.lab, self.sim = lab, lab.sim
        self.processes = []
        self.logs = logs
        self._real = set()
        self._numbers = itertools.count(1)

    # Setting up.

    def start(self, name, *flags, env=None, **options):
        log = self.logs / f"{name}-{len(self.processes)}.log"
        process = Process(self.lab, log, name, flags, env, forked=self._forked, **options)
        self.processes.append(process)
        return process

    def run(self, processes=CORE, **env):
        """Starts these processes, and returns them by name. Keywords are environment variables."""
        return {name: self.start(name, env=env) for name in processes}

    def add_pool(self, name="lab", after="1s", node_class=None, template=None, **spec):
        """The profile, and a class and a pool of one name. `node_class` and `template` change their specs."""
        meta = {"name": name}
        spec = merged({"disruption": {"consolidateAfter": after}}, spec)
        template = merged({"spec": {"nodeClassRef": meta}}, template or {})
        self.apply(
            manifests.profile(),
            merged(manifests.node_class(), {"metadata": meta, "spec": node_class or {}}),
            merged(manifests.node_pool(), {"metadata": meta, "spec": {**spec, "template": template}}),
        )

    def edit(self, model, name, **spec):
        """A pool or a class. Returns once the provider has seen it, which it may do after a later pod."""
        generation = self.patch(model, name, {"spec": spec}).metadata.generation

        def seen():
            ready = self.get(model, name).status.condition("Ready")
            return ready and ready.observed_generation == generation

        eventually(seen)

    def add_simulated(self, count=1, cpu=1, labels=None, spec=None, prefix="sim", **behaviour):
        """Hosts that each lend `cpu` CPUs and 2Gi for each. Returns their names."""
        hosts = [f"{prefix}-{next(self._numbers)}" for _ in range(count)]
        behaviour.setdefault("memory", cpu * 2 * 2**30)
        spec = merged({"capacity": {"cpu": str(cpu), "memory": f"{2 * cpu}Gi"}}, spec or {})
        for each in self.sim.add(hosts, cpus=cpu, **behaviour):
            self._add_host(manifests.host(each["name"], each["address"], each["port"]), labels, spec)
        return hosts

    def add_real(self, *hosts, labels=None, spec=None):
        """SSHHosts for real hosts, `host-1` by default. Afterwards they leave, but stay installed."""
        hosts = hosts or ("host-1",)
        self._real.update(hosts)
        for name in hosts:
            self._add_host(self.lab.host_manifest(name), labels, spec)
        return list(hosts)

    def add_host(self):
        """A real host where the lab has them, and otherwise a simulated one. Returns its name."""
        return (self.add_simulated() if self.lab.simulated else self.add_real())[0]

    def _add_host(self, manifest, labels, spec):
        self.apply(merged(manifest, {"metadata": {"labels": labels or {}}, "spec": spec or {}}))

    def add_secret(self, name, **values):
        data = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
        self.apply(manifests.manifest("v1", "Secret", name, names.DEFAULT_NAMESPACE, data=data))

    def add_pod(self, name="pod", cpu="500m", **changes):
        self.apply(pod_manifest(name, cpu, **changes))

    def add_deployment(self, name, replicas, cpu="500m", **changes):
        """Call it again to scale."""
        self.apply(deployment_manifest(name, replicas, cpu, **changes))

    def add_budget(self, app, **spec):
        body = {"selector": {"matchLabels": {"app": app}}, **spec}
        self.apply(manifests.manifest("policy/v1", "PodDisruptionBudget", app, "default", spec=body))

    def add_volume(self, name, node, key=names.HOSTNAME, **spec):
        """A local volume with its claim, as local-path makes them. Returns the pod's `volumes`."""
        term = {"matchExpressions": [{"key": key, "operator": "In", "values": [node]}]}
        common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        volume = {
            "capacity": {"storage": "1Gi"},
            "hostPath": {"path": f"/var/local/{name}", "type": "DirectoryOrCreate"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
            "claimRef": {"namespace": "default", "name": name},
        }
        claim = {"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}}
        self.apply(
            manifests.manifest("v1", "PersistentVolume", name, spec=common | volume | spec),
            manifests.manifest("v1", "PersistentVolumeClaim", name, "default", spec=common | claim),
        )
        return [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]

    def add_claim(self, name, node_class="lab", **spec):
        """A NodeClaim made by hand."""
        reference = {"group": names.GROUP, "kind": "SSHNodeClass", "name": node_class}
        body = {"nodeClassRef": reference, "requirements": [], **spec}
        self.apply(manifests.manifest("karpenter.sh/v1", "NodeClaim", name, spec=body))

    # Looking.

    def host(self, name):
        return self.get(SSHHost, name)

    def hosts(self):
        return self.list(SSHHost)

    def claims(self):
        return self.list(NodeClaim)

    def nodes(self):
        return self.list(Node)

    def pods(self, app=None):
        return self.list(Pod, labelSelector=f"app={app}" if app else "")

    def tokens(self):
        return self.list(Secret, "kube-system", labelSelector=names.MANAGED)

    def phases(self, host=None):
        """What simulated hosts were asked to run, by their own record."""
        return [entry["phase"] for entry in self.sim.journal(host) if entry["event"] == "phase_start"]

    def kpssh(self, *words):
        """What a command prints."""
        result = run_forked(self.lab, words)
        return result.stdout + result.stderr

    # Waiting.

    def wait_state(self, host, state, reason=None, timeout=45):
        """`reason` is that of the Ready condition."""

        def reached():
            found = self.host(host)
            ready = found.status.condition("Ready")
            assert found.state == state and reason in (None, ready and ready.reason), found.status
            return found

        return eventually(reached, timeout)

    def wait_available(self, timeout=60):
        """Every host."""
        eventually(lambda: all(host.state == "Available" for host in self.hosts()), timeout, 0.1)

    def wait_running(self, pod="pod", timeout=60):
        """Returns the host that it runs on."""
        running = eventually(lambda: (found := self.get(Pod, pod)) and found.ready and found, timeout)
        # A pod that tolerates every taint can run before its Node is registered.
        return eventually(lambda: self.get(Node, running.spec.node_name).annotations.get(names.HOST), timeout)

    def wait_replicas(self, app, count, timeout=60):
        eventually(
            lambda: [pod.ready and pod.active for pod in self.pods(app)] == [True] * count, timeout, 0.1
        )

    def wait_event(self, reason, name=None, timeout=45, saying=""):
        """Returns the messages, joined. Others with that reason may precede the one that is `saying` it."""

        def said():
            messages = "\n".join(self.events(reason, name))
            assert messages and saying in messages, f"no {reason} event says {saying!r}: {messages!r}"
            return messages

        return eventually(said, timeout, 0.1)

    def wait_clean(self, timeout=60):
        """No claim, Node, token, membership or finalizer is left, and no simulated kubelet is enabled."""

        def clean():
            assert [each.name for each in (*self.claims(), *self.nodes(), *self.tokens())] == []
            for host in self.hosts():
                status = host.status
                assert not (status.claim_ref or status.membership or status.bootstrap_token_id), host
                assert not host.metadata.finalizers, host
            assert [name for name, state in self.sim.states().items() if state["kubelet_enabled"]] == []
            return True

        eventually(clean, timeout, 0.1)

    # Tearing down.

    def report(self):
        parts = [
            f"--- {each.log}\n" + "\n".join(each.log.read_text().splitlines()[-20:])
            for each in self.processes
        ]
        with suppress(Refused, urllib3.exceptions.HTTPError):  # the test may have removed the CRDs or the API
            parts += [
                f"--- {each.KIND} {each.name}: {each.status.dump()}"
                for each in (self.hosts() + self.claims())[:8]
            ]
        return "\n".join(parts)

    def last_log_lines(self):
        """What the processes logged last, in the order of time."""
        lines = sorted(
            (line.get("time", "crashed"), each.name, line.get("traceback", line["message"]))
            for each in self.processes
            for line in each.lines()
        )
        return "\n".join(" ".join(line) for line in lines[-20:])

    def tracebacks(self):
        return [line["traceback"] for each in self.processes for line in each.lines() if "traceback" in line]

    def reset(self):
        for process in self.processes:
            process.kill()
        self.sim.clear()
        with ThreadPoolExecutor() as pool:
            list(pool.map(self._make_leave, self._real))
        for api_version, kind, namespace in SWEPT:
            self.sweep(collection(api_version, kind, namespace))
        self.sweep(collection("v1", "Secret", "kube-system"), labelSelector=names.MANAGED)
        self.apply(*manifests.cluster(self.lab.site))

    def _make_leave(self, host):
        if not self.lab.machine(host).running:
            self.lab.boot(host)
        joined = "systemctl -q is-enabled kubelet || systemctl -q is-active kubelet"
        if self.lab.ssh(host, joined).returncode == 0:
            byhand.run_phase(self.lab, host, "leave", {})

    def sweep(self, url, **params):
        try:
            self.request("DELETE", url, {"gracePeriodSeconds": 0}, **params)
        except Refused as error:
            if error.status != 404:
                raise
            return
        with ThreadPoolExecutor(8) as pool:
            held = self.request("GET", url, **params)["items"]
            list(
                pool.map(lambda each: self.delete_path(f"{url}/{each['metadata']['name']}", force=True), held)
            )
