"""Who may place and lift which hold."""

import itertools

import pytest

from kpssh.api import holds, names
from kpssh.api.errors import KpsshError
from kpssh.api.holds import Hold
from kpssh.power import requests
from kpssh.power.requests import Declined
from tests.support import builders
from tests.support.cluster import merged

OTHERS = [
    Hold(owner=holds.HOOK, park=True),
    Hold(owner=holds.DRAIN, park=True),
    Hold(owner=holds.UPKEEP, park=True, request="wake"),
]


def changed(host, changes):
    return host.but(metadata=host.metadata.but(annotations=merged(host.annotations, changes)))


def host(annotations=None):
    return builders.host("pi", power={"deviceRef": {"name": "switch"}, "outlet": 1}, annotations=annotations)


def person(subject, action, reason=""):
    return changed(subject, requests.changes(subject, action, True, reason))


def webhook(subject, action):
    return changed(subject, requests.changes(subject, action, False))


@pytest.mark.parametrize(("other", "person_first"), list(itertools.product(OTHERS, (True, False))))
def test_a_persons_park_and_another_owners_outlast_each_other(other, person_first):
    both = person(host(), "park", "new disk") if person_first else host()
    both = changed(both, holds.placing(other, both.annotations))
    both = both if person_first else person(both, "park", "new disk")

    left = changed(both, holds.lifting(other.owner, both.annotations))
    assert left.parked and [str(hold) for hold in left.holds.parks] == ["a person (new disk)"]
    assert person(both, "unpark").holds.parks == (other,)
    assert person(person(both, "unpark"), "unpark").annotations == {}


def test_the_commands_write_the_documented_annotations():
    assert person(host(), "park").annotations == {names.MAINTENANCE: "manual"}
    assert webhook(host(), "park").annotations == {names.MAINTENANCE: "hook"}
    assert person(host(), "sleep").annotations[names.POWER_REQUEST] == "sleep"
    assert person(person(host(), "sleep", "noisy"), "auto").annotations == {}


@pytest.mark.parametrize(
    "annotations",
    [
        {names.MAINTENANCE: ""},
        {names.MAINTENANCE: "power: replacing the PSU"},
        {names.MAINTENANCE: "hook: mine"},
        {names.MAINTENANCE: "webhook"},
        {names.HOLD + "power": "new PSU"},
        {names.MAINTENANCE: "lid off, do not power"},
        {names.HOLD + "alice": "lid off"},
        {names.HOLD + "alice": '{"park": "perhaps"}'},
        {names.HOLD + "alice": "{}"},
    ],
)
@pytest.mark.parametrize("action", holds.REQUESTS)
def test_any_park_by_kubectl_is_a_persons_and_refuses_the_webhook(annotations, action):
    assert host(annotations).parked
    with pytest.raises(Declined, match="outranks automation"):
        webhook(host(annotations), action)
    assert person(host(annotations), "unpark").annotations == {}


def test_the_webhook_lifts_only_its_own_request_and_may_agree_with_a_persons():
    asleep = webhook(person(host(), "sleep", "noisy"), "sleep")
    assert str(webhook(asleep, "auto").holds.request) == "a person (noisy)"
    assert person(asleep, "auto").annotations == {}
    for action in ("wake", "cycle", "force-sleep"):
        with pytest.raises(Declined, match="noisy"):
            webhook(asleep, action)


def test_a_persons_park_outranks_a_request_that_the_webhook_made_before():
    woken = webhook(host(), "wake")
    assert woken.holds.request and person(woken, "park").holds.request is None


def test_a_host_is_not_put_to_sleep_under_a_command_that_works_on_it():
    with pytest.raises(Declined, match="host warm"):
        person(changed(host(), holds.placing(OTHERS[2], {})), "sleep")


@pytest.mark.parametrize("reason", ["x" * 201, "two\nlines", "\x1b[2J"])
def test_a_reason_is_one_short_line(reason):
    with pytest.raises(KpsshError, match="one line"):
        person(host(), "park", reason)


def test_a_reason_stays_text():
    reason = 'power: "hook" {x} é'
    for before in (host(), webhook(host(), "park")):
        assert person(before, "park", reason).holds.personal == Hold(owner="manual", reason=reason, park=True)
