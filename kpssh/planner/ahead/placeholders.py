"""Makes placeholder pods from a template."""

from collections.abc import Sequence
from datetime import datetime

from kpssh.api.base import Metadata, Resource
from kpssh.api.core import PodTemplate
from kpssh.api.pod import Placeholder, PodSpec

_LOWEST_PRIORITY = -(2**31)
_MOST_IN_A_PLAN = 10_000


def fair_share(counts: Sequence[int]) -> int:
    """The cap on one object's placeholders, given how many each wants, so that none crowds out the rest."""
    left = _MOST_IN_A_PLAN
    for served, count in enumerate(sorted(counts)):
        if count > (share := left // (len(counts) - served)):
            return max(10, share)
        left -= count
    return _MOST_IN_A_PLAN


def placeholder(
    source: Resource, template: PodTemplate, spec: PodSpec, due: datetime | None = None, rank: int = 0
) -> Placeholder:
    """`spec` is the template's, as admitted. Real pods are placed first, and then the higher ranks."""
    metadata = Metadata(name="", namespace=source.namespace, labels=template.metadata.labels)
    spec = spec.but(node_name="", priority=_LOWEST_PRIORITY + rank)
    return Placeholder(metadata=metadata, spec=spec, source=f"{source.KIND} {source.key}", due=due)


def copies(model: Placeholder, prefix: str, count: int) -> list[Placeholder]:
    return [model.but(metadata=model.metadata.but(name=f"{prefix}-{number + 1}")) for number in range(count)]
