"""`make bench`, or `python -m benchmarks [NAME...]`: each benchmark beside its baseline."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks import (
    ahead,
    assessing,
    history,
    latency,
    outages,
    planning,
    probing,
    resting,
    resuming,
    scale,
)
from kpssh.lab import Lab
from tests.support.cluster import Cluster

REAL = (
    *(resting.resting, latency.joining, latency.waking, ahead.ahead),
    *(latency.reaping, probing.probing, resuming.resuming),
)
SIMULATED = (
    *(latency.claiming, latency.takeover, outages.outage, assessing.assessing, history.reporting),
    *(scale.starting, scale.burst, scale.full, scale.churn),
)
BENCHMARKS = {each.__name__: each for each in (*REAL, *SIMULATED)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: planning, {', '.join(BENCHMARKS)}")
    names = parser.parse_args().names or ["planning", *BENCHMARKS]
    if unknown := set(names) - {"planning", *BENCHMARKS}:
        parser.error(f"there is no benchmark {', '.join(unknown)}")
    if "planning" in names:
        planning.main()
    for benchmark in (BENCHMARKS[name] for name in names if name in BENCHMARKS):
        if benchmark in REAL and os.geteuid():
            print(f"{benchmark.__name__} is skipped: real hosts need root")
            continue
        with tempfile.TemporaryDirectory(prefix="kpssh-") as directory:
            in_lab(benchmark, Path(directory))


def in_lab(benchmark, directory):
    """A new lab each, which is quicker than deleting ten thousand pods."""
    hosts = len(resting.HOSTS) if benchmark is resting.resting else int(benchmark in REAL)
    lab = Lab.up(directory / "lab", hosts=hosts, controllers=False, fleet=False)
    cluster = Cluster(lab, directory)
    try:
        benchmark(cluster)
    except BaseException:
        print(cluster.report())
        raise
    finally:
        for process in cluster.processes:
            process.kill()
        lab.down()


if __name__ == "__main__":
    main()
