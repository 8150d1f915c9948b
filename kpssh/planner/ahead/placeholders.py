"""Makes placeholder pods from a template."""

from datetime import datetime

from kpssh.api.base import Metadata, Resource
from kpssh.api.core import PodTemplate
from kpssh.api.pod import Placeholder, PodSpec

# Units come after the pods of CronJobs, and both after every real pod.
_LOWEST_PRIORITY = -(2**31)
_MOST_IN_A_PLAN = 10_000


def share_of(objects: int) -> int:
    """How many placeholders each of so many objects may have, so that none crowds out the others."""
    return max(10, _MOST_IN_A_PLAN // max(2, objects))


def placeholders(
    source: Resource,
    template: PodTemplate,
    spec: PodSpec,
    prefix: str,
    count: int,
    due: datetime | None = None,
) -> list[Placeholder]:
    """`spec` is the template's, as admitted."""
    metadata = Metadata(name="", namespace=source.namespace, labels=template.metadata.labels)
    spec = spec.but(node_name="", priority=_LOWEST_PRIORITY + bool(due))
    first = Placeholder(metadata=metadata, spec=spec, source=f"{source.KIND} {source.key}", due=due)
    return [first.but(metadata=metadata.but(name=f"{prefix}-{number + 1}")) for number in range(count)]
