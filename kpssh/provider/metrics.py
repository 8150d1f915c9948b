"""The provider's counters and histograms. They mean what they mean in Karpenter."""

from collections.abc import Iterable
from itertools import product

from prometheus_client import Counter, Gauge, Histogram

from kpssh.api.karpenter import NodePool

_CONSOLIDATED = ("empty", "underutilized")
_CREATED_FOR = ("provisioned", "drifted", "underutilized", "adopted", "errand", "storage_replica")
_DISRUPTED_FOR = (
    *_CONSOLIDATED,
    *("drifted", "expired", "unhealthy", "static_deprovisioned", "garbage_collected", "node_deleted"),
    *(
        "join_failed",
        "launch_timeout",
        "registration_timeout",
        "insufficient_capacity",
        "nodeclass_not_ready",
    ),
    *("errand_done", "errand_timeout"),
)
_SECONDS = (0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)

CLAIMS_CREATED = Counter(
    "karpenter_nodeclaims_created", "NodeClaims created.", ["reason", "nodepool", "min_values_relaxed"]
)
CLAIMS_DISRUPTED = Counter(
    "karpenter_nodeclaims_disrupted",
    "NodeClaims that kpssh deleted, and why.",
    ["reason", "nodepool", "capacity_type", "consolidation_policy", "termination_mode"],
)
DECISIONS = Counter(
    "karpenter_voluntary_disruption_decisions",
    "Consolidations and replacements of drifted nodes that were carried out.",
    ["decision", "reason", "consolidation_type"],
)
EVICTIONS = Counter("karpenter_pods_eviction_requests", "Eviction requests, by HTTP status.", ["code"])
PLANNING = Histogram(
    "karpenter_scheduler_scheduling_duration_seconds", "How long a plan took.", ["controller"]
)
UNSCHEDULABLE = Gauge(
    "karpenter_scheduler_unschedulable_pods_count", "Pods that the last plan could not place.", ["controller"]
)
CLAIMS_TERMINATED = Counter(
    "karpenter_nodeclaims_terminated", "NodeClaims that have gone.", ["nodepool", "capacity_type", "zone"]
)
NODES_CREATED = Counter("karpenter_nodes_created", "Nodes that registered.", ["nodepool", "zone"])
NODES_TERMINATED = Counter("karpenter_nodes_terminated", "Nodes that have gone.", ["nodepool", "zone"])
NODES_DRAINED = Counter("karpenter_nodes_drained", "Nodes that were drained.", ["nodepool"])
CLAIM_TERMINATION = Histogram(
    "karpenter_nodeclaims_termination_duration_seconds",
    "From a NodeClaim's deletion to its end.",
    ["nodepool"],
    buckets=_SECONDS,
)
NODE_TERMINATION = Histogram(
    "karpenter_nodes_termination_duration_seconds",
    "The same, for NodeClaims that had a Node.",
    ["nodepool"],
    buckets=_SECONDS,
)
POD_BOUND = Histogram(
    "karpenter_pods_bound_duration_seconds",
    "From a pod's creation until it has a node of ours.",
    buckets=_SECONDS,
)
POD_STARTUP = Histogram(
    "karpenter_pods_startup_duration_seconds",
    "From a pod's creation until it runs on a node of ours.",
    buckets=_SECONDS,
)


def disrupted(reason: str, pool_name: str, pool: NodePool | None, eventual: bool) -> Counter:
    policy = pool.spec.disruption.consolidation_policy if pool and reason in _CONSOLIDATED else ""
    return CLAIMS_DISRUPTED.labels(
        reason, pool_name, "on-demand", policy, "eventual" if eventual else "graceful"
    )


def start_series() -> None:
    kinds = (("empty", "empty"), ("drifted", ""), ("underutilized", "single"), ("underutilized", "multi"))
    for decision, (reason, kind) in product(("delete", "replace"), kinds):
        DECISIONS.labels(decision, reason, kind)
    for code in (200, 404, 409, 429, 500):
        EVICTIONS.labels(code)
    PLANNING.labels("provisioner")


def start_pool_series(pool: NodePool, zones: Iterable[str]) -> None:
    for reason in _CREATED_FOR:
        CLAIMS_CREATED.labels(reason, pool.name, "false")
    for reason in _DISRUPTED_FOR:
        disrupted(reason, pool.name, pool, bool(pool.spec.template.spec.termination_grace_period))
    for metric in (NODES_DRAINED, CLAIM_TERMINATION, NODE_TERMINATION):
        metric.labels(pool.name)
    for zone in zones:
        CLAIMS_TERMINATED.labels(pool.name, "on-demand", zone)
        NODES_CREATED.labels(pool.name, zone)
        NODES_TERMINATED.labels(pool.name, zone)
