"""Two real workers that kubeadm has joined, with labels, a taint, a local volume and pods."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from kpssh.api import names
from kpssh.api.core import Node
from kpssh.api.pod import Pod
from kpssh.lab import kubeadm
from tests.support.api import eventually
from tests.support.cluster import container
from tests.support.workers import wait_in_service, wait_released

WORKERS = WEB, DATA = "host-4", "host-5"
TAINT = {"key": "reserved", "value": "data", "effect": "NoSchedule"}
_FILES = """cd /var/lib/kubelet
find /etc/kubernetes /etc/containerd /etc/systemd/system/kubelet.service /etc/cni ~kpssh/.ssh \
  pki config.yaml kubeadm-flags.env -type f | sort | xargs sha256sum
systemctl is-enabled kubelet; ls -d /var/lib/kpssh 2>&1 || true"""


@contextmanager
def kubeadm_workers(cluster):
    lab = cluster.lab
    try:
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda host: (lab.reset_host(host), kubeadm.join(lab, host)), WORKERS))
        yield Story(cluster)
    finally:
        for process in cluster.processes:
            process.kill()
        for host in WORKERS:
            lab.reset_host(host)


class Story:
    def __init__(self, cluster):
        self.cluster, self.lab = cluster, cluster.lab
        cluster.patch(Node, WEB, {"metadata": {"labels": {"role": "web", names.ZONE: "attic"}}})
        cluster.patch(Node, DATA, {"metadata": {"labels": {"disk": "ssd"}}, "spec": {"taints": [TAINT]}})
        self._volumes = cluster.add_volume("db", DATA)
        self.scale_database(1)
        cluster.add_deployment("web", 1, nodeSelector={"role": "web"}, terminationGracePeriodSeconds=1)
        for app in ("db", "web"):
            cluster.wait_replicas(app, 1)
        self.nodes = [cluster.get(Node, name) for name in WORKERS]
        self.files = self._files()

    def scale_database(self, replicas):
        mount = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
        spec = container("echo started >>/data/log", resources={"requests": {"cpu": "100m"}}, **mount)
        tolerations = [{"key": TAINT["key"], "operator": "Exists"}]
        self.cluster.add_deployment("db", replicas, volumes=self._volumes, tolerations=tolerations, **spec)

    def _files(self):
        return {host: self.lab.sh(host, _FILES) for host in WORKERS}

    def containers(self):
        pods = self.cluster.request("GET", self.cluster.path(Pod))["items"]
        return {
            pod["metadata"]["uid"]: (each["containerID"], each["restartCount"], each["ready"])
            for pod in pods
            for each in pod["status"].get("containerStatuses", ())
        }

    def sleeps_and_wakes(self, rack):
        cluster = self.cluster
        self.scale_database(0)
        rack.wait("Off", DATA, timeout=180)
        assert cluster.get(Node, DATA).dormant and rack.moves(DATA) == ["off"]
        # Its taint repels this pod, though it has the label.
        cluster.add_pod("repelled", nodeSelector={"disk": "ssd"})
        eventually(lambda: any("with the taint reserved" in each for each in cluster.events(name="repelled")))
        assert rack.moves(DATA) == ["off"]
        cluster.delete(Pod, "repelled")
        self.scale_database(1)
        cluster.wait_replicas("db", 1, timeout=180)
        wait_in_service(cluster, DATA, 120)
        assert self.lab.sh(DATA, "cat /var/local/db/log") == "started\n" * 2

    def wait_given_back(self):
        for node in self.nodes:
            wait_released(self.cluster, node, 120)
        assert self._files() == self.files
