"""The status of SSHNodeClasses and NodePools: whether they can be used, and what they hold."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime

from kpssh.api import karpenter, names
from kpssh.api.conditions import READY
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim, NodePool, NodePoolStatus
from kpssh.api.nodeclass import NodeClassStatus, SSHNodeClass
from kpssh.api.profile import SSHJoinProfile
from kpssh.api.values.backoff import Backoff
from kpssh.api.values.duration import utcnow
from kpssh.api.values.quantity import amounts, quantities
from kpssh.fleet.runtime.manager import Manager, forever
from kpssh.kube.queue import WorkQueue
from kpssh.kube.writes import add_finalizer, remove_finalizer, update_status
from kpssh.planner.state.pools import pool_fault
from kpssh.profiles.errors import ProfileError
from kpssh.profiles.lint import faults
from kpssh.provider.host.cluster_info import cluster_info, record_ca

VALID = "ValidationSucceeded"
CLASS_READY = "NodeClassReady"
REGISTRATION_HEALTHY = "NodeRegistrationHealthy"
_ALWAYS_COUNTED = ("cpu", "memory", "pods", "ephemeral-storage")
# A burst changes a pool's claims hundreds of times a second.
_SETTLE_SECONDS = 0.25
_READ_CA_EVERY = 30


def class_fault(
    node_class: SSHNodeClass, profile: SSHJoinProfile | None, hosts: Iterable[SSHHost]
) -> tuple[str, str] | None:
    name = node_class.spec.join_profile_ref.name
    if profile is None:
        message = f"SSHJoinProfile {name} does not exist; `kpssh profile show` prints the shipped ones"
        return "ProfileNotFound", message
    # Adopted workers hold their profile until they are released, so they must be able to wake with it.
    if profile.deleting and not node_class.adopts:
        return "ProfileNotFound", f"SSHJoinProfile {name} is being deleted; apply it again once it has gone"
    if found := faults(profile):
        return "ProfileInvalid", f"SSHJoinProfile {name}: {'; '.join(found)}"
    if fault := node_class.spec.host_selector.fault:
        return "SelectorError", f"spec.hostSelector: {fault}"
    if not any(map(node_class.selects, hosts)):
        message = "no SSHHost in the pool namespace matches spec.hostSelector; add one with `kpssh host add`"
        adopt = "no adopted worker matches spec.hostSelector; adopt one with `kpssh host adopt`"
        return "NoHosts", adopt if node_class.adopts else message
    return None


def pool_status(
    pool: NodePool,
    node_class: SSHNodeClass | None,
    claims: list[NodeClaim],
    now: datetime,
    joins: Sequence[Backoff | None] = (),
) -> NodePoolStatus:
    """`joins` are the pool's latest joins since it or its class was edited: each a failure, or None."""
    generation, live = pool.metadata.generation, [claim for claim in claims if not claim.deleting]
    totals = Counter(dict.fromkeys(_ALWAYS_COUNTED, 0))
    for capacity, count in Counter(tuple(claim.status.capacity.items()) for claim in live).items():
        totals.update({resource: count * value for resource, value in amounts(dict(capacity)).items()})
    status = pool.status.but(
        resources=quantities({**totals, "nodes": len(live)}),
        nodes=len(live),
        node_class_observed_generation=node_class.metadata.generation if node_class else None,
    )
    fault = pool_fault(pool)
    status = status.with_condition(
        VALID, not fault, now, "NodePoolValidationFailed" if fault else "", fault or "", generation
    )
    status = status.with_condition(CLASS_READY, *_class_readiness(pool, node_class, now), generation)
    health = status.condition(REGISTRATION_HEALTHY)
    same_class = status.node_class_observed_generation == pool.status.node_class_observed_generation
    if joins or not (health and health.observed_generation == generation and same_class):
        healthy, reason, message = _registration_health(joins)
        status = status.with_condition(REGISTRATION_HEALTHY, healthy, now, reason, message, generation)
    return status.with_ready((VALID, CLASS_READY), now, generation)


def _registration_health(joins: Sequence[Backoff | None]) -> tuple[bool | None, str, str]:
    failures = [failure for failure in joins[-4:] if failure]
    if len(failures) >= 2:
        return False, failures[-1].reason, failures[-1].message
    return (True, "", "") if None in joins else (None, "AwaitingReconciliation", "")


def _class_readiness(
    pool: NodePool, node_class: SSHNodeClass | None, now: datetime
) -> tuple[bool | None, datetime, str, str]:
    if node_class is None:
        return False, now, "NodeClassNotFound", f"SSHNodeClass {pool.class_name} does not exist"
    if node_class.deleting:
        return False, now, "NodeClassTerminating", f"SSHNodeClass {pool.class_name} is being deleted"
    if (ready := node_class.status.condition(READY)) is None:
        return False, now, "NodeClassReadinessUnknown", ""
    return (True, now, "", "") if ready.status == "True" else (False, now, ready.reason, ready.message)


class Readiness:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._caches = manager.caches
        self._classes = WorkQueue("classes", self._reconcile_class, settle=_SETTLE_SECONDS)
        self._pools = WorkQueue("pools", self._reconcile_pool, settle=_SETTLE_SECONDS)
        self._authorities = WorkQueue("cluster-ca", self._read_ca)
        self._joins: dict[str, tuple[object, list[Backoff | None]]] = {}

    async def run(self) -> None:
        caches = self._caches
        async with self._classes, self._pools, self._authorities:
            with (
                caches.classes.on_change(self._everything),
                caches.classes.on_change(
                    lambda old, new: self._authorities.add(new.name if new and not old else None)
                ),
                caches.profiles.on_change(self._everything),
                caches.secrets.on_change(lambda old, new: None if old and new else self._everything()),
                caches.pools.on_change(self._pool_changed),
                caches.hosts.on_change(self._host_changed),
                caches.claims.on_change(self._claim_changed),
            ):
                await forever()

    def _everything(self, *_: object) -> None:
        for node_class in self._caches.classes:
            self._classes.add(node_class.name)
        for pool in self._caches.pools:
            self._pools.add(pool.name)

    def _pool_changed(self, _: NodePool | None, new: NodePool | None) -> None:
        self._pools.add(new.name if new else None)

    def _host_changed(self, old: SSHHost | None, new: SSHHost | None) -> None:
        if not (old and new and old.labels == new.labels):
            self._everything()

    def _claim_changed(self, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if (claim := new or old) is None or not claim.ours:
            return
        if old and new and not old.status.holds(karpenter.REGISTERED):
            self._count_join(old, new)
        if not (old and new):
            self._classes.add(claim.class_name)
        if not (old and new) or (old.deleting, old.status.capacity) != (new.deleting, new.status.capacity):
            self._pools.add(claim.pool_name)

    def _joins_of(self, pool: NodePool) -> list[Backoff | None]:
        node_class = self._caches.classes.get(pool.class_name)
        edition = pool.uid, pool.metadata.generation, node_class and node_class.metadata.generation
        if pool.name not in self._joins or self._joins[pool.name][0] != edition:
            self._joins[pool.name] = edition, []
        return self._joins[pool.name][1]

    def _count_join(self, old: NodeClaim, new: NodeClaim) -> None:
        """Records a join's result. A failure shows as a deleted claim with a backed-off host or class."""
        caches, failure = self._caches, None
        if new.deleting and not old.deleting:
            holders = (caches.hosts_by_claim_uid.first(new.uid), caches.classes.get(new.class_name))
            backoffs = (holder.status.backoff for holder in holders if holder)
            failure = next((each for each in backoffs if each and each.until > utcnow()), None)
        if (failure or new.status.holds(karpenter.REGISTERED)) and (pool := caches.pools.get(new.pool_name)):
            joins = self._joins_of(pool)
            joins[:] = [*joins[-3:], failure]
            self._pools.add(pool.name)

    async def _reconcile_class(self, name: str) -> None:
        kube, caches = self._manager.kube, self._caches
        if (node_class := caches.classes.get(name)) is None:
            return
        profile = caches.profiles.get(node_class.spec.join_profile_ref.name)
        fault = class_fault(node_class, profile, caches.hosts)
        if not fault and (ref := node_class.spec.join_secret_ref) and not caches.secrets.get(ref.name):
            message = f"Secret {caches.namespace}/{ref.name}, its joinSecretRef, does not exist; create it"
            fault = "SecretNotFound", message

        generation = node_class.metadata.generation

        def readiness(current: SSHNodeClass) -> NodeClassStatus:
            reason, message = fault or ("", "")
            return current.status.with_condition(READY, not fault, utcnow(), reason, message, generation)

        node_class = await update_status(kube, node_class, readiness)
        # Only a class in use holds the finalizer, so an idle one can be deleted with kpssh gone.
        users = [claim.name for claim in caches.claims if claim.ours and claim.class_name == name]
        if not users:
            await remove_finalizer(kube, node_class, names.FINALIZER)
        elif node_class.deleting:
            some = ", ".join(sorted(users)[:5])
            message = f"it goes once its NodeClaims have: delete them or their NodePool ({some})"
            self._manager.events.normal(node_class, "WaitingOnNodeClaimTermination", message)
        else:
            await add_finalizer(kube, node_class, names.FINALIZER)

    async def _read_ca(self, name: str) -> float | None:
        if (node_class := self._caches.classes.get(name)) is None:
            return None
        # The next join reports a CA that cannot be found.
        with suppress(ProfileError):
            await record_ca(self._manager, node_class, (await cluster_info(self._manager, node_class))[1])
        return _READ_CA_EVERY

    async def _reconcile_pool(self, name: str) -> None:
        caches = self._caches
        if (pool := caches.pools.get(name)) is None or not pool.ours:
            return
        claims = [claim for claim in caches.claims if claim.ours and claim.pool_name == name]
        await update_status(
            self._manager.kube,
            pool,
            lambda now: pool_status(
                now, caches.classes.get(now.class_name), claims, utcnow(), self._joins_of(now)
            ),
        )
