"""Resolves a CapacityBuffer to its units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kpssh.api.buffer import SCALABLE, CapacityBuffer
from kpssh.api.core import PodTemplate
from kpssh.api.pod import Placeholder, Pod
from kpssh.api.values.quantity import amounts
from kpssh.api.workloads import StoredPodTemplate
from kpssh.planner.ahead.placeholders import copies, fair_share, placeholder
from kpssh.planner.state.requests import as_admitted, pod_requests
from kpssh.planner.state.snapshot import Snapshot

_FAILED = "ResolutionFailed"


@dataclass(frozen=True)
class Resolution:
    buffer: CapacityBuffer
    count: int = 0
    units: Sequence[Placeholder] = ()
    """Fewer than `count` if a plan cannot take that many placeholders."""
    template: StoredPodTemplate | None = None
    fault: tuple[str, str] | None = None
    """A reason and a message."""


def resolve_buffers(snapshot: Snapshot) -> list[Resolution]:
    templates = {each.key: each for each in snapshot.pod_templates} if snapshot.buffers else {}
    buffers = sorted((each for each in snapshot.buffers if not each.deleting), key=lambda each: each.key)
    found = [_resolve(each, templates, snapshot) for each in buffers]
    share = fair_share([each.count for each in found])
    return [_multiplied(each, min(each.count, share)) for each in found]


def _multiplied(found: Resolution, count: int) -> Resolution:
    prefix = f"capacity-buffer-{found.buffer.name}"
    return replace(found, units=[each for model in found.units for each in copies(model, prefix, count)])


def _resolve(
    buffer: CapacityBuffer, templates: dict[str, StoredPodTemplate], snapshot: Snapshot
) -> Resolution:
    def failed(reason: str, message: str) -> Resolution:
        return Resolution(buffer, fault=(reason, message))

    by_template, by_workload = buffer.spec.pod_template_ref, buffer.spec.scalable_ref
    if buffer.unreadable:
        return failed(_FAILED, f"it cannot be read ({buffer.unreadable})")
    if bool(by_template) == bool(by_workload):
        return failed(_FAILED, "it needs exactly one of podTemplateRef and scalableRef")
    if by_template:
        key = f"{buffer.namespace}/{by_template.name}"
        if (stored := templates.get(key)) is None:
            return failed("PodTemplateNotFound", f"PodTemplate {key} does not exist")
        if stored.unreadable:
            return failed(_FAILED, f"PodTemplate {key} cannot be read ({stored.unreadable})")
        return _counted(buffer, stored.template, 0, snapshot, stored)
    if (named := buffer.workload_key) is None:
        return failed(
            _FAILED, f"scalableRef must name one of these kinds of the group apps: {', '.join(SCALABLE)}"
        )
    if (workload := snapshot.workloads.get(named)) is None:
        return failed("ScalableRefNotFound", f"{' '.join(named)} does not exist")
    if isinstance(workload, str):
        return failed(_FAILED, f"{' '.join(named)} cannot be read ({workload})")
    return _counted(buffer, workload.spec.template, workload.spec.replicas, snapshot)


def _counted(
    buffer: CapacityBuffer,
    template: PodTemplate,
    replicas: int,
    snapshot: Snapshot,
    stored: StoredPodTemplate | None = None,
) -> Resolution:
    """`replicas` are the workload's. The result has one unit, as the model for the others."""
    spec, wishes = as_admitted(template.spec, snapshot.runtime_classes).but(volumes=()), buffer.spec
    requests = pod_requests(Pod(metadata=buffer.metadata, spec=spec))
    share = -(-replicas * wishes.percentage // 100) if replicas and wishes.percentage is not None else None
    wanted = max((each for each in (wishes.replicas, share) if each is not None), default=None)
    caps = [
        max(0, most) // requests[key] for key, most in amounts(wishes.limits or {}).items() if key in requests
    ]
    count = min([*caps, *([] if wanted is None else [wanted])], default=0)
    return Resolution(buffer, min(count, 2**31 - 1), [placeholder(buffer, template, spec)], stored)
