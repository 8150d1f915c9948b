"""Does for the PersistentVolumeClaims in some manifests what a cluster's controllers would have done."""

import math
from collections.abc import Iterable

from kpssh.api.base import Metadata
from kpssh.api.pod import Pod
from kpssh.api.storage import PersistentVolume, PersistentVolumeClaim, StorageClass
from kpssh.api.workloads import CronJob, Workload
from kpssh.planner.offline import workloads
from kpssh.planner.offline.objects import Objects
from kpssh.planner.rules.volumes import NO_PROVISIONER, preference, suits

_DEFAULT_CLASS = [f"storageclass.{each}kubernetes.io/is-default-class" for each in ("", "beta.")]


def _default_class(classes: Iterable[StorageClass]) -> str | None:
    """Kubernetes takes the newest, and then the first by name. A class with no creation time is newest."""

    def precedence(each: StorageClass) -> tuple[float, str]:
        created = each.metadata.creation_timestamp
        return -created.timestamp() if created else -math.inf, each.name

    marked = (each for each in classes if "true" in map(each.annotations.get, _DEFAULT_CLASS))
    return first.name if (first := min(marked, key=precedence, default=None)) else None


class Claims:
    """The claims in the files, and those that templates would make."""

    def __init__(self, objects: Objects) -> None:
        self._notes = objects.notes
        self._classes = {each.name: each for each in objects[StorageClass]}
        self._default = _default_class(self._classes.values())
        given = objects[PersistentVolumeClaim]
        taken = {each.spec.volume_name for each in given}
        self._free = sorted(
            (each for each in objects[PersistentVolume] if each.name not in taken), key=preference
        )
        self._anywhere: set[str] = set()
        """The claims whose volume a provisioner would make at once. They limit no placement."""
        self.by_key: dict[str, PersistentVolumeClaim] = {}
        for claim in given:
            self._add(claim)

    def _add(self, claim: PersistentVolumeClaim) -> None:
        if (name := claim.spec.storage_class_name) is None:
            claim = claim.but(spec=claim.spec.but(storage_class_name=(name := self._default)))
        self.by_key[claim.key] = claim
        storage_class = self._classes.get(name or "")
        waits = storage_class and storage_class.volume_binding_mode == "WaitForFirstConsumer"
        # A claim with a phase comes from a cluster, whose controllers have had their turn.
        if waits or claim.spec.volume_name or claim.status.phase:
            return
        fitting = (each for each in self._free if each.spec.storage_class_name == (name or ""))
        if volume := next((each for each in fitting if suits(each, claim)), None):
            self._free.remove(volume)
            self.by_key[claim.key] = claim.but(spec=claim.spec.but(volume_name=volume.name))
        elif name != "" and not (storage_class and storage_class.provisioner == NO_PROVISIONER):
            self._anywhere.add(claim.key)
            missing = f"StorageClass {name}" if name else "the default StorageClass"
            note = f"{missing} is not in the files, so its volumes are taken to suit any host"
            if storage_class is None and note not in self._notes:
                self._notes.append(note)

    def provide(self, pod: Pod, workload: Workload | None) -> Pod:
        """Adds the pod's templated claims, and drops its volumes that limit no placement."""
        for name, spec in workloads.templated_claims(pod, workload).items():
            made = PersistentVolumeClaim(metadata=Metadata(name=name, namespace=pod.namespace), spec=spec)
            if made.key not in self.by_key:
                self._add(made)
        if self._anywhere.isdisjoint(pod.claim_keys):
            return pod
        pairs = zip(pod.spec.volumes, pod.claim_names, strict=True)
        kept = (volume for volume, name in pairs if f"{pod.namespace}/{name}" not in self._anywhere)
        return pod.but(spec=pod.spec.but(volumes=tuple(kept)))

    def provide_for_job(self, job: CronJob) -> CronJob:
        """Drops the volumes of its pods that limit no placement."""
        spec = job.spec.job_template.spec
        pod = self.provide(Pod(metadata=job.metadata, spec=spec.template.spec), None)
        template = job.spec.job_template.but(spec=spec.but(template=spec.template.but(spec=pod.spec)))
        return job.but(spec=job.spec.but(job_template=template))
