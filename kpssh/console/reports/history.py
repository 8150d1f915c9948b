"""`kpssh history`."""

from datetime import UTC, datetime

from kpssh.api.base import Json
from kpssh.api.host import SSHHost
from kpssh.api.record import Damaged, unpack
from kpssh.api.values.duration import rfc3339
from kpssh.console.why import not_found
from kpssh.fleet.history.records import each_stored, stored
from kpssh.fleet.history.states_log import ENTRIES, Entry
from kpssh.kube.client import Kube


def as_json(host: str, entry: Entry) -> Json:
    time = rfc3339(datetime.fromtimestamp(entry.time, UTC))
    return {"time": time, "host": host, "state": entry.state, "reason": entry.reason, "cause": entry.cause}


async def history(kube: Kube, namespace: str, host: str | None, start: datetime) -> Json:
    if host and (own := await stored(kube, namespace, host, "states")):
        records = [own]
    else:
        records = [raw async for raw in each_stored(kube, namespace, "states")]
        if host:
            known = [each.name for each in await kube.list(SSHHost, namespace)]
            if host not in known:
                raise not_found(
                    "host", host, [*known, *(raw.get("spec", {}).get("host", "") for raw in records)]
                )
            records = []
    entries: list[tuple[float, Json]] = []
    warnings = []
    for raw in records:
        try:
            recent = (each for each in unpack(raw, ENTRIES) if each.time >= start.timestamp())
            entries += [(each.time, as_json(raw["spec"]["host"], each)) for each in recent]
        except Damaged as error:
            warnings.append(f"{error}, and is left out")
    return {"entries": [each for _, each in sorted(entries, key=lambda each: each[0])], "warnings": warnings}
