"""`kpssh reaper`. One leader a segment; it needs no other process."""

import asyncio

from kpssh.fleet.runtime.manager import Manager
from kpssh.reaper.billing import Billing
from kpssh.reaper.holds import LapsingHolds
from kpssh.reaper.orphans import Orphans
from kpssh.reaper.protection import Protection
from kpssh.reaper.zombies import Zombies


async def main(manager: Manager) -> None:
    caches = manager.caches
    await caches.sync(
        caches.hosts,
        caches.nodes,
        caches.claims,
        caches.secrets,
        caches.profiles,
        caches.classes,
        caches.pools,
        caches.overlays,
    )
    await manager.lead("reaper", _lead, segment=manager.settings.segment)


async def _lead(manager: Manager) -> None:
    async with asyncio.TaskGroup() as tasks:
        for job in (
            Zombies(manager),
            Orphans(manager),
            Billing(manager),
            Protection(manager),
            LapsingHolds(manager),
        ):
            tasks.create_task(job.run())
