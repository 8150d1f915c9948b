"""Lifts back-offs when what may have caused them is edited, so that a fix is tried at once.

An edit made while no provider leads is missed, and the back-off then runs out or waits for a person.
"""

from contextlib import suppress

from kpssh.api.core import Secret
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.profile import SSHJoinProfile
from kpssh.fleet.runtime.manager import Manager, forever
from kpssh.kube.errors import NotFound
from kpssh.kube.queue import WorkQueue
from kpssh.kube.writes import update_status


class Backoffs:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._queue = WorkQueue("backoffs", self._lift)
        self._watching = False

    async def run(self) -> None:
        caches = self._manager.caches
        async with self._queue:
            with (
                caches.classes.on_change(self._class_changed),
                caches.profiles.on_change(self._profile_changed),
                caches.secrets.on_change(self._secret_changed),
            ):
                self._watching = True
                await forever()

    def _class_changed(self, old: SSHNodeClass | None, new: SSHNodeClass | None) -> None:
        if old and new and old.spec != new.spec:
            self._queue.add(new.name)

    def _profile_changed(self, old: SSHJoinProfile | None, new: SSHJoinProfile | None) -> None:
        if self._watching and new and not (old and old.spec == new.spec):
            for node_class in self._manager.caches.classes:
                if node_class.spec.join_profile_ref.name == new.name:
                    self._queue.add(node_class.name)

    def _secret_changed(self, old: Secret | None, new: Secret | None) -> None:
        if self._watching and new and not (old and old.data == new.data):
            for node_class in self._manager.caches.classes:
                if (ref := node_class.spec.join_secret_ref) and ref.name == new.name:
                    self._queue.add(node_class.name)

    async def _lift(self, name: str) -> None:
        kube, caches = self._manager.kube, self._manager.caches
        if (node_class := caches.classes.get(name)) is None:
            return
        await update_status(kube, node_class, lambda now: now.status.but(backoff=None))
        for host in filter(node_class.selects, caches.hosts):
            # The profile may also have caused the lower allocatable in `learned`, so clear that too.
            if host.status.backoff or (host.status.learned and not host.status.claim_ref):
                with suppress(NotFound):
                    await update_status(kube, host, lambda now: now.status.but(backoff=None, learned=None))
