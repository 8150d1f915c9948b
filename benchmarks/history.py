"""`kpssh savings` and `history` for a large fleet with a full record."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from kpssh.api import names
from kpssh.api.record import pack, record_name
from kpssh.fleet.history.savings import Saving
from kpssh.fleet.history.states import HostPhase
from kpssh.fleet.history.states_log import ENTRIES, Entry, appended
from kpssh.fleet.history.totals import DAY, TOTALS, Totals
from kpssh.lab import manifests
from tests.support.commands import KPSSH

HOSTS, DAYS, DISTINCT = 1000, 420, 20
A_CYCLE = (
    HostPhase.WAKING,
    HostPhase.JOINING,
    HostPhase.JOINED,
    HostPhase.LEAVING,
    HostPhase.IDLE,
    HostPhase.HALTING,
)


def lived(seed):
    """The two records of a host that has woken four times a day."""
    rng, now = random.Random(seed), time.time()
    totals, entries = Totals(now - DAYS * DAY), []
    while (moment := totals.since + rng.uniform(1, 7) * 3600) < now:
        totals.advance(moment, Saving(), vouched=True)
        pod = f"for pod ci/runner-{rng.randbytes(5).hex()}"
        entries += [Entry(round(moment + at, 3), each, "", pod) for at, each in enumerate(A_CYCLE)]
        asleep = Saving(True, rng.uniform(3, 90), True, 8, 0.16, 0.16)
        totals.advance(moment + rng.uniform(1, 3) * 3600, asleep, vouched=True)
        entries.append(Entry(round(totals.since, 3), HostPhase.ASLEEP, "", "nothing needs it"))
    totals.trim()
    return {"totals": pack(totals, TOTALS), "states": pack(appended([], entries, now), ENTRIES)}


def reporting(cluster):
    kinds = [lived(seed) for seed in range(DISTINCT)]

    def store(number):
        for part, content in kinds[number % DISTINCT].items():
            host = f"host-{number}"
            spec = {"host": host, "content": content}
            record = manifests.manifest(
                names.API_VERSION, "HostRecord", record_name(host, part), names.DEFAULT_NAMESPACE, spec=spec
            )
            record["metadata"]["labels"] = {names.RECORD: part}
            cluster.apply(record)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(store, range(HOSTS)))
    for part in ("totals", "states"):
        largest = max(len(each[part]) for each in kinds)
        print(f"{HOSTS} hosts, {DAYS} days: the largest record of {part} has {largest} bytes")
    for words in (
        ("savings",),
        ("savings", "-o", "json"),
        ("savings", "-o", "csv"),
        ("history", "host-7"),
        ("history",),
    ):
        times = []
        for _ in range(3):
            began = time.monotonic()
            assert cluster.lab.run([*KPSSH, *words]).returncode == 0
            times.append(time.monotonic() - began)
        print(
            f"kpssh {' '.join(words)}: {sorted(times)[1]:.2f} s, the median of 3"
            + " (target: 3 s)" * (words[0] == "savings")
        )
