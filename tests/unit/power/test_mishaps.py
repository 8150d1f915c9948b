"""The seeded part of `make mishaps`, and for each check of the gate a mishap that only it prevents."""

import pytest

from kpssh.power.machine import gate
from tests.support.power_properties import Mishaps, explore

USUAL = {
    "table": False,
    "cabling": "right",
    "cycled": True,
    "old_shim": False,
    "hard_off": False,
    "recover_after": None,
    "shutdown": 3,
}

# Found by generating mishaps with that check removed, and then shrunk: the shelf, and what happens to it.
PREVENTED = {
    "it_is_the_same_machine": (
        {"table": True, "hard_off": True, "recover_after": "1m"},
        [("swap_addresses", {"action": "cycle", "then": "Off"})],
    ),
    "it_could_be_woken": (
        {"table": True, "cabling": "crossed", "old_shim": True},
        [("protect", {"outlets": ("1",), "then": "Asked"})],
    ),
    "nothing_speaks_against_the_outlet": (
        {"table": True, "cabling": "crossed", "recover_after": "1m"},
        [
            (
                "arrive_at_the_last_moment",
                {"name": "a", "kind": "LoggedIn", "latency": 4, "delay": 0, "then": "Cutting"},
            ),
            ("swap_addresses", {"action": "cycle", "then": "Switched"}),
            ("swap_addresses", {"action": "force-sleep", "then": "Asked"}),
        ],
    ),
    "it_is_still_called_for": (
        {"table": True, "cycled": False},
        [
            ("step_the_clock", {"hours": 24, "then": "Asking"}),
            ("demand", {"name": "a", "wanted": True, "then": "Forcing"}),
        ],
    ),
    "nobody_works_on_it": (
        {"hard_off": True},
        [
            ("use_the_console", {"name": "a", "kind": "Inhibited", "then": "Parking"}),
            ("cross_cables", {"other": "b", "then": 5}),
        ],
    ),
    "its_last_update_succeeded": ({}, [("update", {"name": "a", "failed": True, "then": 70})]),
    "its_shim_can_tell": (
        {"cabling": "router", "old_shim": True},
        [("crash", {"down": 0.1, "then": "Switched"})],
    ),
    "the_device_was_asked_whose_outlet_it_is": (
        {"table": True, "cycled": False, "hard_off": True, "shutdown": 45},
        [
            ("touch_the_machine", {"name": "a", "what": "switch off", "then": 1}),
            ("cross_cables", {"other": "b", "then": "Forcing"}),
            ("protect", {"outlets": (), "then": 20}),
        ],
    ),
    "the_outlet_is_proved": (
        {"cabling": "crossed", "cycled": False, "old_shim": True, "hard_off": True, "recover_after": "1m"},
        [("upset_the_network", {"how": "up", "then": 70})],
    ),
    "no_other_unproved_outlet_is_switched": ({}, []),
    "it_has_halted": ({"cycled": False, "shutdown": 45}, []),
    "a_cut_with_no_halt_was_asked_for": (
        {"table": True, "cabling": "router", "cycled": False, "hard_off": True, "recover_after": "1m"},
        [
            ("cross_cables", {"other": "router", "then": "Switched"}),
            ("cross_cables", {"other": "b", "then": "Asking"}),
        ],
    ),
    "the_observation_is_fresh": (
        {"table": True, "hard_off": True, "recover_after": "1m"},
        [
            ("touch_the_machine", {"name": "a", "what": "switch on", "then": "Asking"}),
            (
                "arrive_at_the_last_moment",
                {"name": "a", "kind": "LoggedIn", "latency": 4, "delay": 0, "then": "Cutting"},
            ),
        ],
    ),
    "no_foreign_kubelet_runs": (
        {"cycled": False, "hard_off": True, "recover_after": "1m"},
        [
            (
                "arrive_at_the_last_moment",
                {"name": "b", "kind": "k3s", "latency": 0.005, "delay": 9, "then": "Forcing"},
            ),
            ("ask", {"name": "b", "action": "force-sleep", "by_person": False, "then": "Cutting"}),
        ],
    ),
    "it_has_left_the_cluster": (
        {"table": True, "recover_after": "1m", "shutdown": 45},
        [
            ("ask", {"name": "b", "action": "cycle", "by_person": True, "then": 0}),
            ("demand", {"name": "b", "wanted": True, "then": "Switched"}),
        ],
    ),
}


def play(shelf, steps):
    mishaps = Mishaps()
    try:
        mishaps.build(**USUAL | shelf)
        for name, arguments in steps:
            getattr(mishaps, name)(**arguments)
    finally:
        mishaps.teardown()
    return mishaps.rig


def test_generated_mishaps_cut_no_wrong_machine_and_strand_no_host():
    before = Mishaps.acts
    explore(20, first_seed=0)
    assert Mishaps.acts - before > 20


def test_a_cycle_that_is_asked_for_between_a_halt_and_its_cut_restores_the_wrong_outlet():
    steps = [
        ("wait", {"then": "Cutting"}),
        ("edit", {"change": {"outlet": "3"}, "name": "a", "then": 70}),
        ("ask", {"action": "cycle", "by_person": False, "name": "a", "then": 70}),
        ("wait", {"then": 70}),
    ]
    assert play({}, steps).log("router") == ["off while up", "on"]


@pytest.mark.parametrize("check", gate.CHECKS, ids=lambda check: check.__name__)
def test_a_mishap_gets_through_without_each_check(check, monkeypatch):
    play(*PREVENTED[check.__name__])
    monkeypatch.setattr(gate, "CHECKS", tuple(each for each in gate.CHECKS if each is not check))
    with pytest.raises(AssertionError):
        play(*PREVENTED[check.__name__])
