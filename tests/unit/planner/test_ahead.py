"""Buffers and CronJobs in a plan, and the choice between hosts that serve equally. It is midnight."""

from dataclasses import replace
from datetime import timedelta

import pytest

from kpssh.api import names
from kpssh.api.base import Metadata
from kpssh.api.buffer import CapacityBuffer
from kpssh.api.core import Node
from kpssh.api.power import PowerDevice, PowerDeviceSpec
from kpssh.api.values.image import image_digest
from kpssh.api.workloads import CronJob, StoredPodTemplate, Workload
from kpssh.planner.ahead.forecast import forecast
from kpssh.planner.plan import plan
from tests.support import builders as b
from tests.support.cluster import buffer_manifest, cron_job_manifest, deployment_manifest, template_manifest
from tests.support.planning import claimed, joined, launched, snapshot

UNIT = StoredPodTemplate.model_validate(template_manifest("unit", "1"))
BY_TEMPLATE, BY_WORKLOAD = (
    {"podTemplateRef": {"name": "unit"}},
    {"scalableRef": {"kind": "Deployment", "name": "web"}},
)


def buffered(*specs, web=10, **fields):
    buffers = [
        CapacityBuffer.model_validate(buffer_manifest(f"b{n}", **each)) for n, each in enumerate(specs)
    ]
    workloads = {("Deployment", "default/web"): Workload.model_validate(deployment_manifest("web", web, "1"))}
    return forecast(snapshot(buffers=buffers, pod_templates=[UNIT], workloads=workloads, **fields))


def hosts_of(found):
    return {each.offer.host.name: len(each.pods) for each in found.plan.launches}


@pytest.mark.parametrize(
    ("spec", "web", "count"),
    [
        (BY_TEMPLATE | {"replicas": 3}, 0, 3),
        (BY_TEMPLATE | {"replicas": 9, "limits": {"cpu": "2500m", "example.com/gpu": "0"}}, 0, 2),
        (BY_TEMPLATE | {"limits": {"cpu": "4"}}, 0, 4),
        (BY_TEMPLATE | {"limits": {"example.com/gpu": "4"}}, 0, 0),
        (BY_WORKLOAD | {"percentage": 11}, 10, 2),
        (BY_WORKLOAD | {"percentage": 20, "replicas": 5}, 10, 5),
        (BY_WORKLOAD | {"percentage": 0, "limits": {"cpu": "4"}}, 10, 0),
        (BY_WORKLOAD | {"percentage": 20, "limits": {"cpu": "4"}}, 0, 4),
        (BY_WORKLOAD, 10, 0),
    ],
)
def test_the_count_of_units(spec, web, count):
    (found,) = buffered(spec, web=web).buffers
    assert found.count == count and [each.name for each in found.units] == [
        f"capacity-buffer-b0-{n + 1}" for n in range(count)
    ]


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"podTemplateRef": {"name": "other"}, "replicas": 1}, "PodTemplateNotFound"),
        ({"scalableRef": {"kind": "StatefulSet", "name": "web"}}, "ScalableRefNotFound"),
        (
            {"scalableRef": {"kind": "Deployment", "apiGroup": "example.org", "name": "web"}},
            "ResolutionFailed",
        ),
        ({"replicas": 1}, "ResolutionFailed"),
    ],
)
def test_a_buffer_that_cannot_be_resolved_affects_no_other(spec, reason):
    found = buffered(spec, BY_TEMPLATE | {"replicas": 2}, hosts=[b.host("h")])
    assert (
        found.buffers[0].fault[0] == reason
        and "default/b0" in found.faults[0]
        and hosts_of(found) == {"h": 2}
    )


def test_a_huge_buffer_costs_bounded_work_and_hides_no_other():
    found = buffered(
        BY_TEMPLATE | {"replicas": 2**31 - 1}, BY_TEMPLATE | {"replicas": 1}, hosts=[b.host("h")]
    )
    assert [len(each.units) for each in found.buffers] == [9999, 1]


def test_a_unit_takes_only_what_real_pods_leave_even_those_of_the_lowest_priority():
    pods = b.pods(3, "web", "1", priority=-(2**31))
    found = buffered(BY_TEMPLATE | {"replicas": 3}, hosts=[b.host("last", 5)], pods=pods)
    assert found.unschedulable == [] and len(found.seated["last"]) == 1
    assert found.fit(found.buffers[0])[0] == "RequiresNewCapacity"


def sleeper(name, boot=40, **rest):
    power = {"state": "Off", "bootSeconds": boot}
    return b.sleeping_host(name, status={"power": power, "joinSeconds": 8}, **rest)


def timed(seconds_before, *jobs, hosts=None, wake_ahead=True, **fields):
    """`jobs` are a manifest and a status each. They are due at one o'clock."""
    found = [CronJob.model_validate(job | {"status": status}) for job, status in jobs]
    now = b.NOW + timedelta(hours=1, seconds=-seconds_before)
    classes = [b.node_class(wakeAhead=wake_ahead)]
    return forecast(
        snapshot(now=now, cron_jobs=found, hosts=hosts or [sleeper("h")], classes=classes, **fields)
    )


def job(schedule="0 1 * * *", status=None, **changes):
    return cron_job_manifest("backup", schedule, "3", **changes), status or {}


@pytest.mark.parametrize(("boot", "lead"), [(40, 75), (400, 525)])
def test_the_lead_is_that_hosts_own(boot, lead):
    hosts = [sleeper("h", boot), sleeper("slow-and-dear", 2000, cpu=64)]
    early = timed(lead + 1, job(), hosts=hosts)
    assert hosts_of(early) == {} and early.next_change == early.later[0][1] == b.NOW + timedelta(
        seconds=3600 - lead
    )
    assert hosts_of(timed(lead, job(), hosts=hosts)) == {"h": 1}


def test_an_idle_host_is_kept_awake_and_joins_only_in_time():
    awake = [b.host("h", status={"joinSeconds": 8})]
    wakes = [[each.wake for each in timed(left, job(), hosts=awake).plan.launches] for left in (100, 80, 20)]
    assert wakes == [[], [True], [False]]


RUNNING = {"active": [{"name": "backup-1"}]}
QUICK = RUNNING | {"lastScheduleTime": "2026-01-01T00:59:00Z", "lastSuccessfulTime": "2026-01-01T00:58:20Z"}


@pytest.mark.parametrize(
    ("changes", "count"),
    [
        ({}, 1),
        ({"schedule": "0 2 * * *", "timeZone": "Europe/Berlin"}, 1),
        ({"schedule": "CRON_TZ=Europe/Berlin 0 2 * * *"}, 1),
        ({"timeZone": "Europe/Berlin"}, 0),
        ({"suspend": True}, 0),
        ({"job": {"suspend": True}}, 0),
        ({"job": {"parallelism": 3}}, 3),
        ({"job": {"parallelism": 3, "completions": 2}}, 2),
        ({"status": RUNNING}, 1),
        ({"status": QUICK, "schedule": "* * * * *"}, 0),
        ({"status": RUNNING, "concurrencyPolicy": "Forbid"}, 0),
        ({"status": RUNNING, "concurrencyPolicy": "Replace"}, 0),
        ({"pod": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "gone"}}]}}, 0),
        ({"pod": {"nodeName": "elsewhere"}}, 0),
    ],
)
def test_how_many_hosts_a_job_wakes(changes, count):
    assert len(hosts_of(timed(20, job(**changes), hosts=[sleeper(name) for name in "abcd"]))) == count


def test_nothing_is_woken_without_the_setting_or_for_a_job_that_fits_already():
    assert hosts_of(timed(20, job(), wake_ahead=False)) == hosts_of(timed(20, job(), nodes=[b.node()])) == {}


def test_the_room_is_kept_until_the_jobs_pod_has_come():
    name = f"backup-{int(b.NOW.timestamp()) // 60 + 60}"
    pod = b.pod(cpu="3", labels={"job-name": name})
    counts = [
        len(timed(left, job(), pods=pods).placeholders) for left, pods in ((-5, []), (-5, [pod]), (-31, []))
    ]
    assert counts == [1, 0, 0]


@pytest.mark.parametrize("changes", [{"schedule": "@every 1h"}, {"timeZone": "Mars/Olympus"}])
def test_a_schedule_that_cannot_be_read_affects_no_other_job(changes):
    bad = cron_job_manifest("odd", **{"schedule": "0 1 * * *"} | changes), {}
    found = timed(20, bad, job())
    assert hosts_of(found) == {"h": 1} and "CronJob default/odd" in found.faults[0]


def test_of_equal_hosts_the_images_count_first_then_the_watts_then_the_wear():
    def host(name, images=(), watts=5.0, boots=0):
        status = {"images": [image_digest(each) for each in images], "draw": {"idleWatts": watts}}
        # The probe finds slightly different memory on machines of one model.
        memory = f"{8000 + len(name)}Mi"
        return b.sleeping_host(
            name, memory=memory, status=status | {"power": {"state": "Off", "boots": boots}}
        )

    hosts = [
        host("has-the-image", ["docker.io/library/golang:1.25"], watts=9, boots=99),
        host("frugal", watts=3, boots=50),
        host("less-switched-so-far", watts=5.3, boots=2),
        host("a-worn", ["golang:1.24"], boots=9),
    ]
    build = b.pod(
        containers=[{"image": "golang:1.25", "resources": {"requests": {"cpu": "3", "memory": "1Gi"}}}]
    )
    assert [list(launched(hosts=hosts[n:], pods=[build])) for n in range(3)] == [
        [each.name] for each in hosts[:3]
    ]


def test_a_kept_node_tells_its_images_itself():
    status = {"images": [{"names": ["docker.io/library/redis:latest", "docker.io/library/redis@sha256:ab"]}]}
    kept, other = (
        Node.model_validate({"metadata": {"name": "n", "annotations": notes}, "status": status})
        for notes in ({names.KEPT: ""}, {})
    )
    assert kept.status.image_digests == (image_digest("redis"), image_digest("redis:7@sha256:ab"))
    assert other.status.image_digests == ()


def test_many_small_or_broken_buffers_do_not_cut_the_count_of_another():
    broken = [{"podTemplateRef": {"name": "none"}, "replicas": 1}, BY_TEMPLATE | {"replicas": 1}] * 150
    assert len(buffered(BY_TEMPLATE | {"replicas": 60}, *broken).buffers[0].units) == 60


def test_the_sooner_job_gets_the_only_host():
    jobs = [(cron_job_manifest(name, f"{minute} 1 * * *", "3"), {}) for name, minute in (("a", 1), ("z", 0))]
    assert [each.source for each in timed(75, *jobs).seated["h"]] == ["CronJob default/z"]


def test_the_lead_of_a_wide_job_allows_for_the_stagger():
    device = PowerDevice.model_construct(
        metadata=Metadata(name="switch"),
        spec=PowerDeviceSpec.model_construct(stagger="10s", max_powered=None),
    )
    state = {"hosts": [sleeper(f"h{n}") for n in range(16)], "power_devices": [device]}
    assert [len(hosts_of(timed(left, job(job={"parallelism": 16}), **state))) for left in (226, 225)] == [
        0,
        16,
    ]


def test_a_job_counts_on_an_empty_node_of_a_static_pool():
    state = snapshot(hosts=[b.host("static", labels={"kind": "static"})], pods=[b.pod()])
    state = joined(state, plan(state))
    state = replace(
        state,
        now=b.NOW + timedelta(seconds=3580),
        pods=[],
        hosts=[*state.hosts, sleeper("h")],
        classes=[
            b.node_class(hostSelector={"matchLabels": {"kind": "static"}}),
            b.node_class("eager", wakeAhead=True),
        ],
        pools=[b.pool(replicas=1), b.pool("eager", node_class="eager")],
        cron_jobs=[CronJob.model_validate(job()[0])],
    )
    assert list(forecast(state).seated) == ["static"]


def test_the_image_of_a_unit_does_not_choose_the_host_of_a_real_pod():
    def running(image, cpu):
        return [{"name": "main", "image": image, "resources": {"requests": {"cpu": cpu}}}]

    state = snapshot(
        nodes=[b.node(cpu=1)],
        hosts=[
            b.sleeping_host(n, status={"images": [image_digest(i)]})
            for n, i in (("a", "web"), ("b", "golang"))
        ],
        pods=[b.pod(containers=running("golang", "3"))],
        buffers=[CapacityBuffer.model_validate(buffer_manifest("spare", **BY_TEMPLATE, replicas=1))],
        pod_templates=[
            StoredPodTemplate.model_validate(template_manifest("unit", containers=running("web", "1")))
        ],
    )
    assert hosts_of(forecast(state)) == {"b": 1}


def test_a_small_host_is_left_out_of_a_spread_until_the_pods_are_bound_to_the_large_ones():
    pods = b.pods(17, "web", "1", topologySpreadConstraints=[b.spread("web", names.HOSTNAME)])
    state = snapshot(hosts=[b.host("a", "8500m"), b.host("b", "8500m"), b.host("small", "1500m")], pods=pods)
    first = plan(state)
    second = plan(replace(claimed(state, first), hints=first.hints))
    assert len(second.placed) == 16 and second.launches == []
    assert list(plan(joined(state, first, bind=True)).by_host) == ["small"]
