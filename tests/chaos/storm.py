"""One seeded run of faults under changing demand.

The seed fixes the faults and their order. What they hit depends on timing too.
"""

import heapq
import random
import time
from collections import Counter
from contextlib import suppress

from tests.chaos import cluster_faults, machine_faults
from tests.chaos.checker import violations
from tests.support.api import Refused

APPS = ("a", "b")
# How often a minute each fault strikes, for each host and for the whole cluster.
EACH_HOST = {
    machine_faults.cut_host: 0.8,
    machine_faults.reboot_host: 0.8,
    machine_faults.outlet_comes_on: 0.4,
    machine_faults.partition_host: 1.2,
    machine_faults.long_partition: 0.15,
    machine_faults.fail_script: 2,
    machine_faults.step_clock: 1,
    machine_faults.clone_machine: 0.2,
    machine_faults.inhibit_shutdown: 1.5,
    machine_faults.switch_lies: 1,
    machine_faults.switch_is_late: 0.6,
    cluster_faults.add_odd_pod: 0.5,
    cluster_faults.run_job: 0.4,
    cluster_faults.add_local_volume: 0.4,
    cluster_faults.cordon_node: 1.5,
    cluster_faults.uncordon_worker: 0.8,
    cluster_faults.park_host: 1.2,
    cluster_faults.request_power: 0.8,
    cluster_faults.edit_host: 2,
    cluster_faults.cross_outlets: 0.2,
    cluster_faults.register_twice: 0.15,
    cluster_faults.delete_claim: 0.6,
    cluster_faults.delete_node: 0.4,
    cluster_faults.delete_host: 0.2,
}
WHOLE = {
    cluster_faults.kill_process: 8,
    cluster_faults.freeze_process: 12,
    cluster_faults.restart_api_server: 0.3,
    cluster_faults.throttle: 0.8,
    cluster_faults.break_writes: 1.5,
    cluster_faults.restore_etcd: 0.4,
    cluster_faults.restore_without_status: 0.4,
    cluster_faults.edit_class: 1,
    cluster_faults.delete_configuration: 1.5,
}
# A fault lasts up to 6 s, and these five times as long.
LONG = (
    *(machine_faults.long_partition, cluster_faults.run_job),
    *(cluster_faults.add_local_volume, cluster_faults.restore_etcd),
)
SIMULATED_ONLY = machine_faults.step_clock, machine_faults.clone_machine, cluster_faults.uncordon_worker


def storm(world, seed, count):
    """Returns how many faults there were of each kind. One that the API server refuses does not count."""
    rng, mends, kinds = random.Random(seed), [], Counter()
    most = len(world.hosts)
    rates = WHOLE | {fault: rate * most for fault, rate in EACH_HOST.items()}
    rates = {fault: rate for fault, rate in rates.items() if not (world.real and fault in SIMULATED_ONLY)}
    world.cluster.add_deployment(APPS[0], most // 2, "400m", terminationGracePeriodSeconds=1)
    world.cluster.wait_replicas(APPS[0], most // 2, 120)

    def mend(until):
        while mends and mends[0][0] <= until:
            with suppress(Refused):  # Another fault has deleted its object, or has broken writes.
                heapq.heappop(mends)[2]()

    due = time.monotonic()
    while (number := kinds.total()) < count:
        if number % (2 * most) == 0:
            replicas = rng.randrange(2 * most + 1) * rng.randrange(2)
            world.cluster.add_deployment(rng.choice(APPS), replicas, "400m", terminationGracePeriodSeconds=1)
            world.sample()
        (fault,) = rng.choices(list(rates), list(rates.values()))
        lasts, dice = rng.uniform(0.5, 6) * (5 if fault in LONG else 1), random.Random(rng.random())
        with suppress(Refused):
            if cure := fault(world, dice):
                heapq.heappush(mends, (time.monotonic() + lasts, number, cure))
            kinds[fault.__name__] += 1
        # After a fault that took long, such as a restart of the API server, the rest are not hurried.
        due = max(due, time.monotonic() - 1) + rng.expovariate(sum(rates.values()) / 60)
        time.sleep(max(0, due - time.monotonic()))
        mend(time.monotonic())
    mend(float("inf"))
    world.tidy()
    return kinds


def judge(world):
    """Stops the processes, and returns the violations and a tally of what the fleet did meanwhile."""
    evidence = world.evidence()
    for process in world.processes:
        process.kill()
    done = Counter(each["phase"] for each in evidence.phases())
    done["cut"] = sum(not each["on"] for each in evidence.switchings)
    done["refused by epoch"] = sum(each["event"] == "refused_epoch" for each in evidence.journal)
    return violations(evidence), done
