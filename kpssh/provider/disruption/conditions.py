"""Keeps each claim's `Consolidatable`, `Drifted` and `lastPodEventTime` current, and expires old claims."""

from datetime import datetime, timedelta

from kpssh.api import karpenter, names
from kpssh.api.core import Node
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodeClaim, NodeClaimStatus, NodePool
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.pod import Pod
from kpssh.api.profile import SSHJoinProfile
from kpssh.api.values.duration import NEVER, span, utcnow
from kpssh.fleet.pause import fresh_pause
from kpssh.fleet.runtime.manager import Manager, forever
from kpssh.fleet.snapshots import take_snapshot
from kpssh.kube.queue import WorkQueue
from kpssh.kube.writes import update_status
from kpssh.planner.disruption.candidates import consolidatable_at
from kpssh.planner.disruption.drift import RELABELLING, drift, is_relabelled, maintenance_drift, restamps
from kpssh.planner.disruption.loss import is_helper
from kpssh.planner.disruption.moving import Moving
from kpssh.provider.disruption.changes import seconds_until
from kpssh.provider.nodeclaim.retire import retire

# How long `lastPodEventTime` may lag, so that a burst of pods costs one write. Decisions use the exact time.
RECORD_AFTER = timedelta(seconds=10)
EXPIRY_RECHECK = timedelta(seconds=30)

Source = NodePool | SSHNodeClass | SSHJoinProfile


def _terms(source: Source | None) -> object:
    return source and (source.spec, isinstance(source, SSHNodeClass) and source.status.ca_digest)


def _seat(pod: Pod | None) -> str:
    return pod.spec.node_name if pod and pod.active and not pod.stays_with_node else ""


class ClaimConditions:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._caches = manager.caches
        self._queue = WorkQueue("marks", self._reconcile, settle=0.1)
        self._unrecorded_since: dict[str, datetime] = {}
        self._replaying = True
        self.pod_events: dict[str, datetime] = {}
        """When a pod last came to or left each claim's node."""

    async def run(self) -> None:
        caches = self._caches
        async with self._queue:
            with (
                caches.claims.on_change(self._claim_changed),
                caches.pods.on_change(self._pod_changed),
                caches.hosts.on_change(self._host_changed),
                caches.pools.on_change(self._source_changed),
                caches.classes.on_change(self._source_changed),
                caches.profiles.on_change(self._source_changed),
            ):
                self._replaying = False
                await forever()

    def clock_stepped(self, step: timedelta) -> None:
        for moments in (self.pod_events, self._unrecorded_since):
            moments.update({name: moment + step for name, moment in moments.items()})

    def _claim_changed(self, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if new and new.ours:
            self._queue.add(new.name)
        elif old and not new:
            self.pod_events.pop(old.name, None)
            self._unrecorded_since.pop(old.name, None)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if _seat(old) == _seat(new) or (pod := new or old) is None:
            return
        claim = self._caches.claim_of(self._caches.nodes.get(pod.spec.node_name))
        if claim is None or is_helper(pod, self._caches.classes.get(claim.class_name)):
            return
        now = utcnow()
        # A new leader sees every pod replayed. The last leader may have died before recording the latest.
        moment = pod.status.since("PodScheduled") if self._replaying else now
        known = self.pod_events.get(claim.name) or claim.status.last_pod_event_time
        if moment and (known is None or moment > known):
            self.pod_events[claim.name] = min(moment, now)
            self._unrecorded_since.setdefault(claim.name, now)
            self._queue.add(claim.name)

    def _host_changed(self, old: SSHHost | None, new: SSHHost | None) -> None:
        is_news = old and new and (old.labels, old.spec, old.turn) != (new.labels, new.spec, new.turn)
        if is_news and new and new.status.claim_ref:
            self._queue.add(new.status.claim_ref.name)

    def _source_changed(self, old: Source | None, new: Source | None) -> None:
        if not self._replaying and _terms(old) != _terms(new):
            for claim in self._caches.claims:
                self._claim_changed(None, claim)

    async def _reconcile(self, name: str) -> float | None:
        claim = self._caches.claims.get(name)
        if claim is None or not claim.ours or claim.deleting:
            return None
        born, lifetime = claim.metadata.creation_timestamp, claim.spec.expire_after
        expires = born + span(lifetime) if born and lifetime != NEVER else None
        pool, outlived = self._caches.pools.get(claim.pool_name), None
        pool = pool if pool and pool.ours and claim.status.holds(karpenter.LAUNCHED) else None
        if expires and expires <= utcnow():
            moving, node = Moving(take_snapshot(self._manager)), self._caches.node_of(claim)
            if pool and node and moving.anchors.data_on(node):
                # Treat it as drift, which can rejoin the host in place so that no other takes its place.
                outlived = "Expired", f"it is over {lifetime} old, and its Node holds data"
            elif await self._expire(claim, node, moving):
                return None
            expires = utcnow() + EXPIRY_RECHECK
        return seconds_until(expires, *(await self._mark(claim, pool, outlived) if pool else ()))

    async def _expire(self, claim: NodeClaim, node: Node | None, moving: Moving) -> bool:
        """With no terminationGracePeriod, a node stays in service until its drain would lose nothing."""
        manager, caches = self._manager, self._caches
        pods = caches.pods_by_node[node.name] if node and not claim.spec.termination_grace_period else ()
        if node and (why := moving.first_loss(node, pods, caches.classes.get(claim.class_name))):
            manager.events.normal(claim, "DisruptionBlocked", f"it has expired, and stays because {why}")
            return False
        if pause := caches.pause or await fresh_pause(manager.kube, caches.namespace):
            manager.events.normal(claim, "DisruptionBlocked", f"it has expired, and stays because {pause}")
            return False
        note = {"metadata": {"annotations": {names.EXPIRED: "true"}}}
        claim = await manager.kube.patch(claim, note, unchanged=False)
        message = f"Expired: it is over {claim.spec.expire_after} old"
        manager.events.normal(claim, "DisruptionTerminating", message)
        await retire(manager, claim, "expired")
        return True

    async def _mark(
        self, claim: NodeClaim, pool: NodePool, outlived: tuple[str, str] | None
    ) -> list[datetime | None]:
        """Writes the claim's conditions, and returns the moments at which to reconcile again."""
        kube, caches, name = self._manager.kube, self._caches, claim.name
        node_class, host = caches.classes.get(claim.class_name), caches.hosts_by_claim_uid.first(claim.uid)
        if stamps := restamps(claim, pool, node_class):
            claim = await kube.patch(claim, {"metadata": {"annotations": stamps}})
        profile = caches.profiles.get(node_class.spec.join_profile_ref.name) if node_class else None
        now, event, since = utcnow(), self.pod_events.get(name), self._unrecorded_since.get(name)
        drifted = drift(claim, pool, node_class, profile, host, now) or outlived or maintenance_drift(host)
        eligible_at = consolidatable_at(claim, pool, event)

        def marked(current: NodeClaim) -> NodeClaimStatus:
            status, generation = current.status, current.metadata.generation
            quiet = ("", "") if eligible_at and eligible_at <= now else None
            for kind, found in ((karpenter.CONSOLIDATABLE, quiet), (karpenter.DRIFTED, drifted)):
                status = (
                    status.with_condition(kind, True, now, *found, generation)
                    if found
                    else status.without_condition(kind)
                )
            due = since is not None and now >= since + RECORD_AFTER
            record = event and (due or status != current.status)
            return status.but(last_pod_event_time=event) if record else status

        written = await update_status(kube, claim, marked)
        if written.status.last_pod_event_time == self.pod_events.get(name):
            self._unrecorded_since.pop(name, None)
        elif since and now >= since + RECORD_AFTER:
            self._unrecorded_since[name] = now
        since, born = self._unrecorded_since.get(name), claim.metadata.creation_timestamp
        relabelled = born + RELABELLING if born and is_relabelled(claim, node_class, host) else None
        moments = eligible_at, relabelled, since and since + RECORD_AFTER
        return [each for each in moments if each and each > now]
