"""Several scenarios at once on one set of processes, each with a pool, a class and hosts of its own."""

import time
import traceback
from concurrent.futures import ThreadPoolExecutor

from kpssh.api import names
from kpssh.api.karpenter import NodeClaim, NodePool
from kpssh.lab import manifests
from tests.support.api import eventually
from tests.support.cluster import merged

SCENE = "scene"
ALL_AT_ONCE = [{"nodes": "100%"}]
FROZEN = [{"nodes": "0"}]


class Scene:
    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name
        self.pin = {"nodeSelector": {names.NODE_POOL: name}}

    def add_pool(
        self, after="0s", budgets=ALL_AT_ONCE, policy="WhenEmptyOrUnderutilized", node_class=None, **spec
    ):
        """With a profile of its own, too."""
        self.set_profile()
        own = {"hostSelector": {"matchLabels": {SCENE: self.name}}, "joinProfileRef": {"name": self.name}}
        disruption = {"budgets": budgets, "consolidationPolicy": policy}
        self.cluster.add_pool(self.name, after, merged(own, node_class or {}), disruption=disruption, **spec)

    def set_profile(self, **spec):
        self.cluster.apply(merged(manifests.profile(), {"metadata": {"name": self.name}, "spec": spec}))

    def edit_pool(self, **spec):
        self.cluster.patch(NodePool, self.name, {"spec": spec})

    def set_budgets(self, budgets):
        self.edit_pool(disruption={"budgets": budgets})

    def add_hosts(self, count=1, cpu=1, labels=None, **options):
        labels = {SCENE: self.name, **(labels or {})}
        hosts = self.cluster.add_simulated(count, cpu, labels, prefix=self.name, **options)
        for host in hosts:
            self.cluster.wait_state(host, "Available")
        return hosts

    def run(self, replicas, cpu="500m", app=None, **changes):
        """A Deployment on this pool, once all of it is Ready."""
        self.cluster.add_deployment(app or self.name, replicas, cpu, **self.pin, **changes)
        self.cluster.wait_replicas(app or self.name, replicas)

    def run_pod(self, name=None, cpu="500m", **changes):
        """Returns the claim that it runs on."""
        self.cluster.add_pod(name or self.name, cpu, **self.pin, **changes)
        host = self.cluster.wait_running(name or self.name)
        return self.cluster.get(NodeClaim, self.cluster.wait_state(host, "InUse").status.claim_ref.name)

    def claims(self):
        return self.cluster.list(NodeClaim, labelSelector=f"{names.NODE_POOL}={self.name}")

    def wait_claims(self, count, where=lambda claim: True, timeout=60):
        """Exactly so many, each Ready and staying."""

        def settled():
            claims = self.claims()
            states = [
                each.status.holds("Ready") and not is_going(each) and bool(where(each)) for each in claims
            ]
            assert states == [True] * count, [(each.host_name, each.status.dump()) for each in claims]
            return [claims]

        return eventually(settled, timeout, 0.2)[0]

    def wait_waiting(self, claim, kind, text):
        """Until a step of the claim's life is held up, for this reason."""

        def waiting():
            current = self.cluster.get(NodeClaim, claim.name)
            condition = current and current.status.condition(kind)
            assert condition and condition.status == "Unknown" and text in condition.message, condition
            return True

        eventually(waiting, every=0.2)

    def wait_said(self, reason, name, text, timeout=45):
        self.cluster.wait_event(reason, name, timeout, saying=text)

    def when(self, host, event, phase=None):
        """The times at which a simulated host recorded this."""
        entries = self.cluster.sim.journal(host)
        return [
            each["time"] for each in entries if each["event"] == event and phase in (None, each.get("phase"))
        ]


def is_going(claim):
    return claim.deleting or claim.status.holds("DisruptionReason")


def side_by_side(cluster, *scenarios):
    """Each is a function of a Scene. All of them run to their end, and every failure is shown."""

    def play(scenario):
        name, began = "-".join(scenario.__name__.split("_")[:5]), time.monotonic()
        try:
            scenario(Scene(cluster, name))
        except Exception:
            return f"--- {scenario.__name__}\n{traceback.format_exc(limit=4)[-2500:]}"
        print(f"{time.monotonic() - began:5.1f} s  {scenario.__name__}")
        return None

    with ThreadPoolExecutor(len(scenarios)) as threads:
        failures = list(filter(None, threads.map(play, scenarios)))
    if failures:
        raise AssertionError("\n".join(failures))


class History:
    """Every state that the objects of a kind go through, from a watch, so that none is missed."""

    def __init__(self, cluster, model):
        self._cluster, self._model = cluster, model
        listed = cluster.request("GET", cluster.path(model))
        self._objects = {each["metadata"]["name"]: model.model_validate(each) for each in listed["items"]}
        self._version = listed["metadata"]["resourceVersion"]
        self._states = []

    def states(self):
        """The list of objects after each change. Call it often enough for the API server to remember."""
        for event in self._cluster.watch(self._model, self._version):
            assert event["type"] != "ERROR", event
            obj = self._objects[event["object"]["metadata"]["name"]] = self._model.model_validate(
                event["object"]
            )
            if event["type"] == "DELETED":
                del self._objects[obj.name]
            self._version = obj.metadata.resource_version
            self._states.append(list(self._objects.values()))
        return self._states
