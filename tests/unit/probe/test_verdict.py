from collections import Counter
from dataclasses import replace

import pytest

from kpssh.api import names
from kpssh.api.values.backoff import back_off
from kpssh.api.values.duration import span, utcnow
from kpssh.probe import shards, verdict
from kpssh.ssh import Facts, Kubelet, Unreachable
from tests.support.builders import host, node

NOW = utcnow()
FACTS = Facts(4, 8 * 2**30, "arm64", "SHA256:key", boot_id="boot", clock=NOW.timestamp())
NEW = {"state": "Pending", "conditions": []}


def test_a_first_probe_admits_the_host_and_pins_its_key():
    status = verdict.from_probe(host(status=NEW), FACTS, [], NOW)
    assert (status.state, status.host_key_fingerprint, status.observed_arch) == (
        "Available",
        "SHA256:key",
        "arm64",
    )
    assert status.observed_capacity == {"cpu": "4", "memory": "8Gi"}


@pytest.mark.parametrize(
    ("status", "result", "reason"),
    [
        ({}, Unreachable("no answer"), "Unreachable"),
        ({}, replace(FACTS, memory_cgroup=False), "MemoryCgroupDisabled"),
        ({}, replace(FACTS, clock=0.0), "ClockSkew"),
        ({}, replace(FACTS, stopping=True), "Halting"),
        ({}, replace(FACTS, kubelets=(Kubelet("k3s", True, True),)), "ForeignKubelet"),
        ({"power": {"state": "Halting"}}, FACTS, "Halting"),
        ({"membership": {"profile": "p"}}, FACTS, "Zombie"),
        ({"backoff": back_off(None, "JoinFailed", "why", NOW, 1)}, FACTS, "JoinFailed"),
    ],
)
def test_a_host_that_cannot_join_is_unhealthy_with_the_reason(status, result, reason):
    probed = verdict.from_probe(host(status=status), result, [], NOW)
    assert (probed.state, probed.condition("Ready").reason) == ("Unhealthy", reason)


@pytest.mark.parametrize(
    ("status", "kept"),
    [
        ({"hostKeyFingerprint": "SHA256:key"}, True),
        ({"hostKeyFingerprint": "SHA256:old"}, False),
        ({}, False),
        ({"epoch": 0}, True),  # as karpenter-provider-ssh leaves it
        ({"membership": {"profile": "p"}}, True),
    ],
)
def test_a_host_with_a_new_key_is_installed_again(status, kept):
    before = host(status={"installedProfile": "p@1", "epoch": 3} | status)
    assert verdict.from_probe(before, FACTS, [], NOW).installed_profile == ("p@1" if kept else None)


def test_a_claimed_host_keeps_its_state_whatever_the_probe_finds():
    subject = host(status={"state": "InUse", "claimRef": {"name": "c"}})
    status = verdict.from_probe(subject, Unreachable("no answer"), [], NOW)
    assert (status.state, status.holds("Ready"), status.last_probe_error) == ("InUse", False, "no answer")


def test_watches_find_a_zombie_even_on_a_parked_host_but_never_admit_one():
    zombie = [node(providerID="kpssh://kpssh-system/pi")]
    assert verdict.from_watches(host("pi"), zombie, NOW).state == "Unhealthy"
    parked = verdict.from_watches(host("pi", annotations={names.MAINTENANCE: ""}), zombie, NOW)
    assert (parked.state, parked.holds("Zombie")) == ("Maintenance", True)
    assert verdict.from_watches(host(status={"state": "Unhealthy"}), [], NOW).state == "Unhealthy"


def test_a_host_at_rest_is_written_only_to_refresh_its_time():
    subject = host(status=NEW)
    subject = subject.but(status=verdict.stamped(subject, verdict.from_probe(subject, FACTS, [], NOW), NOW))

    def probed(later):
        now = NOW + span(later)
        return verdict.stamped(subject, verdict.from_probe(subject, replace(FACTS, clock=None), [], now), now)

    assert probed("5m") == subject.status
    assert probed("15m") == subject.status.but(last_probe_time=NOW + span("15m"))


def test_hosts_admitted_together_are_refreshed_evenly():
    fleet = [host(f"pi-{number}", status={"lastProbeTime": NOW}) for number in range(1000)]
    writes = []
    for minute in range(1, 36):
        now = NOW + span(f"{minute}m")
        fleet = [each.but(status=verdict.stamped(each, each.status, now)) for each in fleet]
        writes.append(sum(each.status.last_probe_time == now for each in fleet))

    assert sum(writes[:5]) == 0 and sum(writes[5:]) == 3 * len(fleet)
    assert max(writes) < 140


def test_hosts_are_shared_evenly_and_only_those_of_a_lost_probe_move():
    hosts = [f"host-{number}" for number in range(900)]
    before = {name: shards.owner(name, "abc") for name in hosts}
    assert all(250 < count < 350 for count in Counter(before.values()).values())
    assert {before[name] for name in hosts if shards.owner(name, "ab") != before[name]} == {"c"}


def test_an_edit_to_a_parked_host_is_observed_but_admits_nothing():
    edited = host(annotations={names.MAINTENANCE: "power"}, status={"observedGeneration": 0})
    status = verdict.from_watches(edited, [], NOW)
    assert (status.state, status.observed_generation) == ("Maintenance", 1)
    assert verdict.from_watches(host().but(status=status), [], NOW).state == "Pending"
