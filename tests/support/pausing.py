"""The pause, for the cluster in memory, where no command runs."""

from datetime import timedelta

from kpssh.api import names
from kpssh.api.core import Lease
from kpssh.api.pause import LEASE, Pause
from kpssh.lab import manifests


def pause(cluster, seconds=None, everything=False, text=None):
    until = cluster.api.now() + timedelta(seconds=seconds) if seconds else None
    record = Pause(actor="alice", reason="incident", until=until, all=everything).model_dump_json()
    lease = manifests.manifest(Lease.API_VERSION, Lease.KIND, LEASE, names.DEFAULT_NAMESPACE)
    lease["metadata"] |= {"labels": {names.ROLE: "pause"}, "annotations": {names.PAUSE: text or record}}
    cluster.apply(lease)


def resume(cluster):
    cluster.delete(Lease, LEASE, names.DEFAULT_NAMESPACE)
