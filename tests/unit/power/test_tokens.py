"""The tokens of the webhook API, as people write them into its Secret."""

import base64

import pytest

from kpssh.api import names
from kpssh.api.core import Secret
from kpssh.power import requests
from kpssh.power.webapi.tokens import ACTIONS, bearer, read_tokens
from tests.support import builders

OLD, UPS, CI = "the-token-of-today", "the-token-of-the-ups", "the-token-of-the-runners"
GOOD = {"token": OLD, "token.ups": UPS, "token.ups.hosts": "*", "token.ups.actions": "sleep,auto"}
RUNNERS = {"token.ci": CI, "token.ci.hosts": "ci-*", "token.ci.actions": "wake auto"}


def read(values):
    data = {key: base64.b64encode(text.encode()).decode() for key, text in values.items() if text is not None}
    tokens, faults = read_tokens(Secret.model_validate({"metadata": {"name": "s"}, "data": data}))
    return {token.name: token for token in tokens}, faults


def test_files_as_editors_save_them_give_the_same_token():
    saved = {
        "token.ci": f"\ufeff{CI}\r\n",
        "token.ci.hosts": "\ufeffci-*\r\n",
        "token.ci.actions": "wake,\n auto\n",
    }
    tokens, faults = read(GOOD | saved | {"README": "a note"})
    assert faults == [] and tokens == read(GOOD | RUNNERS)[0]
    assert (tokens["token"].hosts, tokens["token"].actions) == (("*",), ACTIONS)
    assert [tokens["ci"].covers(host) for host in ("ci-1", "gpu-1", "a-ci-1")] == [True, False, False]
    assert bearer(f"Bearer \ufeff{CI}", tokens.values()) == tokens["ci"]
    headers = (f"bearer {CI}", f"Basic {CI}", "Bearer ", "Bearer ci-*")
    assert [bearer(each, tokens.values()) for each in headers] == [tokens["ci"], None, None, None]


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        ({"token.ci": "short"}, "16 characters"),
        ({"token.ci": None}, "16 characters"),
        ({"token.ci": OLD}, "a value of its own"),
        ({"token.ci.hosts": None, "token.ci.host": "ci-*"}, "token.ci.hosts"),
        ({"token.ci.hosts": "[ci-1]"}, "token.ci.hosts"),
        ({"token.ci.actions": ""}, "token.ci.actions"),
        ({"token.ci.actions": f"wake,{CI}"}, "force-sleep"),
    ],
)
def test_a_mistake_disables_that_token_alone_and_quotes_no_value(mistake, named):
    tokens, (fault,) = read(GOOD | RUNNERS | mistake)
    assert set(tokens) == {"token", "ups"} and "`token.ci`" in fault and named in fault
    assert "the-token" not in fault + repr(tokens)


def test_a_token_cannot_end_a_hold_that_it_could_not_have_placed():
    tokens, _ = read(GOOD | RUNNERS)
    host = builders.host("ci-1", power={"deviceRef": {"name": "a"}, "outlet": "1"})
    changes = requests.changes(host, "sleep", False, "on battery", "ups")
    host = host.but(metadata=host.metadata.but(annotations=changes))
    for action in ("wake", "auto"):
        with pytest.raises(requests.Declined, match=r"as ups \(on battery\) has asked for sleep"):
            tokens["ci"].require_rank(action, host)
        tokens["token"].require_rank(action, host)
    tokens["ups"].require_rank("auto", host)
    awake = host.but(metadata=host.metadata.but(annotations=requests.changes(host, "wake", False, "", "ci")))
    tokens["ups"].require_rank("sleep", awake)
    with pytest.raises(requests.Declined):
        tokens["ups"].require_rank("auto", awake)


@pytest.mark.parametrize(
    ("action", "key", "undo"), [("wake", names.POWER_REQUEST, "auto"), ("park", names.MAINTENANCE, "unpark")]
)
def test_a_persons_hold_names_them_until_someone_else_rewrites_it(action, key, undo):
    def changed(host, changes):
        notes = {key: value for key, value in (host.annotations | changes).items() if value is not None}
        return host.but(metadata=host.metadata.but(annotations=notes))

    host = builders.host("a", power={"deviceRef": {"name": "a"}, "outlet": "1"})
    held = changed(host, requests.changes(host, action, True, "passed by hand", "oidc:alice"))
    assert str(held.holds.personal) == "oidc:alice (passed by hand)"
    assert changed(held, {key: "sleep"}).holds.personal.actor == ""
    assert changed(held, requests.changes(held, undo, True)).annotations == {}


def test_a_token_that_is_not_text_counts_and_matches_byte_for_byte():
    def tokens(value):
        data = {"token": base64.b64encode(value).decode()}
        return read_tokens(Secret.model_validate({"metadata": {"name": "s"}, "data": data}))[0]

    assert tokens(b"\xe4" * 15) == []
    assert bearer("Bearer " + "\udce4" * 16, tokens(b"\xe4" * 16))
    assert bearer("Bearer " + "\udce5" * 16, tokens(b"\xe4" * 16)) is None
