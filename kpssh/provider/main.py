"""`kpssh provider`. It has two roles, each behind a Lease of its own.

One leader for the whole cluster plans and looks after NodeClaims, so that no pod is answered twice.
One leader for each segment runs `join` and `leave` on that segment's hosts. They share only what
the API holds, whether or not they are the same process.
"""

import asyncio
import logging
from dataclasses import replace
from functools import partial

from kpssh.api.values.clock import monotonic
from kpssh.api.values.duration import utcnow
from kpssh.fleet.installations import rival
from kpssh.fleet.runtime.manager import Manager, Work
from kpssh.fleet.snapshots import HOST_WORK, planning_caches
from kpssh.kube.errors import NotLeader
from kpssh.provider.adoption.controller import Adoption
from kpssh.provider.backoffs import Backoffs
from kpssh.provider.disruption.controller import DisruptionController
from kpssh.provider.disruption.repair import Repair
from kpssh.provider.host.controller import HostController
from kpssh.provider.maintenance.rounds import Rounds
from kpssh.provider.nodeclaim.controller import NodeClaimController
from kpssh.provider.nodeclaim.kept_nodes import KeptNodes
from kpssh.provider.provisioning.controller import Provisioner
from kpssh.provider.readiness import Readiness
from kpssh.provider.reporting.collectors import export_metrics, start_series
from kpssh.provider.reporting.notifier import Notifier
from kpssh.provider.reporting.recorder import Recorder
from kpssh.provider.reporting.waits import PodWaits
from kpssh.provider.usage import UsageMeter

log = logging.getLogger(__name__)


async def main(manager: Manager) -> None:
    caches = manager.caches
    await caches.sync(
        *planning_caches(manager).values(), caches.secrets, caches.attachments, caches.providers
    )
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(start_series(manager))
        on_hosts = partial(_unless_rivalled, lambda leader: HostController(leader).run())
        tasks.create_task(manager.lead(HOST_WORK, on_hosts, segment=manager.settings.segment))
        tasks.create_task(manager.lead("provider", partial(_unless_rivalled, _serve)))


async def _unless_rivalled(work: Work, manager: Manager) -> None:
    """Runs `work` whenever no other installation serves the NodePools."""

    def guard() -> None:
        if why := _rival(manager):
            raise NotLeader(why)

    while True:
        if why := _rival(manager):
            log.warning(why)
        while _rival(manager):
            await asyncio.sleep(1)
        async with asyncio.TaskGroup() as tasks:
            term = tasks.create_task(
                work(replace(manager, kube=manager.kube.guarded(guard), since=monotonic()))
            )
            while not _rival(manager):
                await asyncio.sleep(1)
            term.cancel()


async def _serve(manager: Manager) -> None:
    meter = UsageMeter(manager)
    provisioner, waits = Provisioner(manager, meter), PodWaits()
    disruption = DisruptionController(manager, provisioner, meter)
    async with asyncio.TaskGroup() as tasks:
        for job in (
            Readiness(manager),
            NodeClaimController(manager),
            provisioner,
            disruption,
            Rounds(manager, disruption.planned_view),
            meter,
            KeptNodes(manager),
            Adoption(manager),
            Repair(manager),
            Backoffs(manager),
            Recorder(manager, provisioner.pods_for),
            Notifier(manager, waits),
        ):
            tasks.create_task(job.run())
        tasks.create_task(export_metrics(manager, waits))


def _rival(manager: Manager) -> str | None:
    caches = manager.caches
    own = f"{caches.namespace}/{manager.settings.lease_name('provider')}"
    return rival(own, caches.providers, caches.claims_by_namespace.keys(), utcnow())
