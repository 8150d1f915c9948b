"""A Helm release of the chart in the shared lab, and how the lab gets back to what it was."""

import json
import shutil

from prometheus_client.parser import text_string_to_metric_families

from kpssh.api import names
from kpssh.api.manifests.crds import crds
from kpssh.api.pod import Pod
from kpssh.kube.definitions import CRDS
from kpssh.lab import byhand, manifests
from kpssh.profiles.rbac import bootstrap_rbac
from tests.support import image
from tests.support.api import Refused, collection, eventually
from tests.support.chart import CHART, requests_by_kpssh
from tests.support.cluster import merged

NAMESPACE = names.DEFAULT_NAMESPACE
OWN = "app.kubernetes.io/instance=kpssh"
ENFORCE = "pod-security.kubernetes.io/enforce"
KINDS = (
    "deployments,replicasets,jobs,pods,services,configmaps,secrets,serviceaccounts,poddisruptionbudgets,"
    "networkpolicies,roles,rolebindings,clusterroles,clusterrolebindings,validatingadmissionpolicies,"
    "validatingadmissionpolicybindings"
)


def fleet_values(lab, switch):
    """host-1 sleeps while it is not needed, and host-2 stays on."""
    _, device = switch.manifests()
    with switch.state() as state:
        community = state["community"]
    power = switch.plug("host-1") | {"policy": "OnDemand", "idleAfter": "2s", "haltGrace": "1s"}
    return {
        "profiles": [manifests.PROFILE],
        "classes": {"lab": manifests.node_class()["spec"]},
        "pools": {
            "lab": merged(manifests.node_pool()["spec"], {"disruption": {"consolidateAfter": "1s"}}),
            "dropped": {"limits": {"cpu": "0"}},
        },
        "hostDefaults": {
            "user": "kpssh",
            "sshKeySecretRef": {"name": "own-key"},
            "capacity": {"cpu": "1", "memory": "2Gi"},
        },
        "hosts": {
            "host-1": {"address": lab.machine("host-1").address, "class": "sleeper", "power": power},
            "host-2": {"address": lab.machine("host-2").address, "class": "awake"},
        },
        "powerDevices": {device["metadata"]["name"]: device["spec"] | {"secretRef": {"name": "own-switch"}}},
        "secrets": {
            "own-key": {"privateKey": lab.site.ssh_key.read_text()},
            "own-switch": {"community": community},
        },
    }


class Release:
    def __init__(self, cluster, home):
        self.cluster, self.lab, self._home = cluster, cluster.lab, home
        self.values = {"image": {"repository": image.REPOSITORY, "tag": image.TAG, "pullPolicy": "Never"}}
        self.node = None
        self._crds = [self.crd(each["metadata"]["name"]) for each in crds(karpenter=True)]
        self._audit_start = self.lab.audit_log.stat().st_size

    def run(self, *args, **options):
        # A cache of its own: Helm remembers which kinds a server has.
        shutil.rmtree(self._home / "kube", ignore_errors=True)
        homes = {f"HELM_{what}_HOME": str(self._home / "helm") for what in ("CACHE", "CONFIG", "DATA")}
        environment = {**homes, "KUBECACHEDIR": str(self._home / "kube")}
        return self.lab.run(["helm", *args, f"--namespace={NAMESPACE}"], environment, **options)

    def helm(self, verb, *flags, chart=CHART, **values):
        """`install` or `upgrade`. Keywords change the values. Returns what Helm printed."""
        self.values = merged(self.values, values)
        argv = (verb, "kpssh", chart, "--values=-", "--timeout=150s", *flags)
        result = self.run(*argv, input=json.dumps(self.values))
        assert result.returncode == 0, result.stderr
        return result.stdout

    def uninstall(self):
        return self.run("uninstall", "kpssh", "--wait", "--timeout=150s")

    # Preparing the cluster.

    def add_node(self, host, archive):
        """An always-on node that has the image, and on which pods reach the API by its Service."""
        self.node = host
        byhand.join(self.lab, host)
        self.lab.start_kube_proxy(host)
        self.load(archive)

    def load(self, archive):
        with archive.open("rb") as content:
            self.lab.sh(self.node, "ctr -n k8s.io images import -", stdin=content)

    def make_bare(self):
        """No CRDs and no bootstrap RBAC, and a namespace that takes only restricted pods."""
        for each in bootstrap_rbac():
            self.cluster.delete_path(
                f"{collection(each['apiVersion'], each['kind'])}/{each['metadata']['name']}"
            )
        self.lab.kubectl("delete", "crd", *(each["metadata"]["name"] for each in self._crds))
        self.lab.kubectl("label", "namespace", NAMESPACE, f"{ENFORCE}=restricted")

    def crd(self, name):
        try:
            return self.cluster.request("GET", f"{CRDS}/{name}")
        except Refused as error:
            assert error.status == 404, error
            return None

    def age_crd(self, name):
        """Makes it what an older version applied, under the same names: it lacks its columns."""
        (older,) = (each for each in crds() if each["metadata"]["name"] == name)
        del older["spec"]["versions"][0]["additionalPrinterColumns"]
        for owner in self.crd(name)["metadata"]["managedFields"]:
            if owner["operation"] == "Apply":
                params = {"fieldManager": owner["manager"], "force": "true"}
                self.cluster.request(
                    "PATCH", f"{CRDS}/{name}", older, "application/apply-patch+yaml", **params
                )

    def restore_crds(self, group=None):
        for was in self._crds:
            if group in (None, was["spec"]["group"]):
                name, now = was["metadata"]["name"], self.crd(was["metadata"]["name"])
                meta = {key: was["metadata"].get(key) for key in ("name", "labels", "annotations")}
                body = {**was, "metadata": {**(now["metadata"] if now else {}), **meta}}
                self.cluster.request(*(("PUT", f"{CRDS}/{name}") if now else ("POST", CRDS)), body)
        self.lab.wait_established()

    # Looking.

    def pods(self):
        return self.cluster.list(Pod, NAMESPACE, labelSelector=f"{OWN},{names.SEGMENT}")

    def wait_pods(self, count):
        def settled():
            pods = self.pods()
            return [pod.ready and not pod.deleting for pod in pods] == [True] * count and pods

        return eventually(settled, 120, 0.25)

    def leader(self, role):
        """The name of the pod that holds the role's Lease."""
        url = f"{collection('coordination.k8s.io/v1', 'Lease')}/kpssh-{role}"
        return self.cluster.request("GET", url)["spec"].get("holderIdentity", "").rpartition("-")[0]

    def metrics(self):
        """The families of every pod that is behind the metrics Service."""
        url = collection("discovery.k8s.io/v1", "EndpointSlice", NAMESPACE)
        slices = self.cluster.request("GET", url, labelSelector="kubernetes.io/service-name=kpssh-metrics")
        targets = [
            f"http://{endpoint['addresses'][0]}:{port['port']}/metrics"
            for each in slices["items"]
            for port in each["ports"] or ()
            for endpoint in each["endpoints"]
        ]
        return list(text_string_to_metric_families(self.lab.sh(self.node, ["curl", "-fsS", *targets])))

    def logs(self):
        flags = ("--selector", OWN, "--tail=-1", "--prefix", "--ignore-errors")
        return self.lab.run(["kubectl", "logs", "-n", NAMESPACE, *flags]).stdout

    def requests(self):
        return list(requests_by_kpssh(self.lab.audit_log, self._audit_start))

    def leftovers(self):
        return self.lab.kubectl("get", KINDS, "--all-namespaces", "--selector", OWN, "--output=name").split()

    def remove(self):
        """Whatever state it is in."""
        at_once = ("--force", "--grace-period=0", "--wait=false")
        self.lab.kubectl("delete", KINDS, "--all-namespaces", "--selector", OWN, *at_once)
        self.lab.kubectl("delete", "secrets", "-n", NAMESPACE, "--selector", "owner=helm")
        self.lab.kubectl("label", "namespace", NAMESPACE, f"{ENFORCE}-")
        if self.node:
            self.lab.reset_host(self.node)
        self.restore_crds()
        eventually(
            lambda: (
                not self.lab.kubectl("delete", "pods", "-n", NAMESPACE, "--all", *at_once).count("deleted")
            )
        )
        self.cluster.apply(*manifests.cluster(self.lab.site))
