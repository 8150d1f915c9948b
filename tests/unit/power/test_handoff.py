"""The hand-off, case by case: the real controller, executor and machine on a modelled shelf."""

from datetime import timedelta

import pytest

from kpssh.api import names
from kpssh.api.power import PowerStatus, PowerStep
from kpssh.power.machine.handoff import TABLE
from kpssh.power.requests import Declined
from tests.support.power_rig import Rig

HOUR = 3600
NIGHT = [{"schedule": "10 1 * * *", "duration": "10m", "timeZone": "Europe/Berlin"}]  # ten past NOW


@pytest.fixture
def make():
    """Each call ends the last rig. A rig has been running for a few seconds."""
    rigs = []

    def make(*arguments, **options):
        while rigs:
            rigs.pop().close()
        rigs.append(Rig(*arguments, **options))
        return rigs[0].run(3)

    yield make
    rigs[0].close()


def put_to_sleep(rig, *hosts):
    for name in hosts or "a":
        rig.ask("sleep", name).until(lambda name=name: rig.shows(name)[0] == "Off").ask("auto", name)
    rig.run(15).shelf.log.clear()
    return rig


def proved_by_cycle(rig):
    for name in rig.names:
        rig.ask("cycle", name)
    rig.until(lambda: not any(rig.host(name).annotations for name in rig.names)).run(2).shelf.log.clear()
    assert all(rig.power(name).proved_by == "PowerCycle" for name in rig.names)
    return rig


def work(rig, kind, name="a"):
    rig.machines[name].work = {kind: rig.loop.time()} if kind else {}
    return rig


# Policies and requests.


def test_an_idle_host_halts_before_it_is_cut_and_wakes_when_wanted(make):
    rig = make(policy="OnDemand").run(50)
    assert rig.log() == [] and rig.shows() == ("On", "Idling")
    assert rig.run(30).log() == ["halt"]
    assert rig.run(30).log() == ["halt", "off"]
    assert rig.want().run(30).host().state == "Available"
    assert rig.run(HOUR).log() == ["halt", "off", "on"]


@pytest.mark.parametrize(
    "prepare", [lambda rig: rig, put_to_sleep, lambda rig: rig.join().edit(policy="OnDemand")]
)
def test_nothing_is_written_at_rest(make, prepare):
    rig = prepare(make()).run(60)
    before = rig.host()
    assert rig.run(HOUR).host() is before


def test_a_claim_that_arrives_as_an_idle_host_is_parked_is_not_evicted(make):
    rig = make(policy="OnDemand")
    patch = rig.kube.patch

    async def overtaken(host, changes, **options):
        if "Parking" in str(changes):
            rig.join()
        return await patch(host, changes, **options)

    rig.kube.patch = overtaken
    assert rig.run(600).log() == [] and rig.host().state == "InUse" and not rig.host().parked


def test_sleep_drains_first_and_a_budget_holds_the_power_on(make):
    rig = make().join()
    rig.budgets.add("a")
    assert rig.ask("sleep").run(HOUR).log() == [] and rig.shows() == ("Parking", "Draining")
    rig.budgets.clear()
    assert rig.run(90).log() == ["halt", "off"]


def test_force_sleep_waits_for_no_budget_and_no_inhibitor_and_still_halts(make):
    rig = work(make().join(), "Inhibited")
    rig.budgets.add("a")
    assert rig.ask("force-sleep").run(60).log() == ["halt while joined", "off"]


def test_a_schedule_drains_outside_its_windows_and_sees_one_that_opened_meanwhile(make):
    rig = make(windows=NIGHT).join().edit(policy="Scheduled")
    assert rig.run(590).log() == ["halt", "off"]
    assert rig.run(40).host().state == "Available"
    assert rig.run(640).log()[2:] == ["on", "halt", "off"]
    rig.skew += timedelta(days=1, minutes=-8)
    assert rig.run(90).host().state == "Available"


def test_a_window_that_cannot_be_read_stops_all_switching(make):
    rig = make(policy="Scheduled", windows=[{"schedule": "0 25 * * *", "duration": "1h"}])
    assert rig.ask("force-sleep").run(600).log() == [] and rig.shows() == ("Failed", "BadWindow")


def test_max_powered_holds_a_wake_back_and_an_idle_host_makes_room(make):
    rig = put_to_sleep(make(2, device={"maxPowered": 1}))
    assert rig.ask("wake").run(100).shows() == ("Off", "MaxPowered")
    rig.edit("b", policy="OnDemand", idle_after="5h").run(90)
    assert rig.shelf.log == [("b", "halt"), ("b", "off"), ("a", "on")]


def test_a_cycle_keeps_its_place_in_max_powered_and_takes_none_that_it_did_not_have(make):
    rig = put_to_sleep(make(2, device={"maxPowered": 1})).ask("cycle", "b").ask("cycle").run(200)
    assert rig.log("b") == ["halt", "off", "on"] and rig.shows() == ("Off", "MaxPowered")
    assert not rig.host().owed_switching


def test_a_board_that_never_booted_is_named_as_holding_a_place_and_admitted_if_it_comes(make):
    rig = put_to_sleep(make(2, device={"maxPowered": 1}), "a", "b")
    rig.machines["b"].never_boots = True
    assert rig.ask("wake", "b").run(HOUR).shows("b") == ("Failed", "BootTimeout") and rig.log("b") == ["on"]
    assert "kpssh host sleep --force b" in rig.ask("wake").run(5).power().message
    rig.shelf.become(rig.machines["b"], "starting")
    assert rig.run(65).host("b").state == "Available" and rig.shows("b")[0] == "On"


def test_with_wake_on_lan_halting_is_off(make):
    rig = make(cuts=False, policy="OnDemand").run(300)
    assert rig.log() == ["halt"] and rig.shows()[0] == "Off"
    assert rig.want().run(30).host().state == "Available" and rig.log() == ["halt", "on"]
    rig.want(wanted=False).run(HOUR).shelf.become(rig.machines["a"], "firmware")
    assert rig.run(60).host().state == "Available"


@pytest.mark.parametrize(("policy", "after"), [("OnDemand", ["halt", "off"]), ("Manual", [])])
def test_a_sleeping_host_found_running_is_admitted_and_idles_out_again(make, policy, after):
    rig = put_to_sleep(make(policy=policy))
    rig.shelf.press("1", True)
    assert rig.run(45).host().state == "Available"
    assert rig.run(200).log() == after


def test_a_host_that_lost_power_while_joined_is_woken_to_finish_leaving(make):
    rig = make(policy="OnDemand").join().ask("park").ask("unpark")
    rig.shelf.press("1", False)
    assert rig.run(400).log() == ["on", "halt", "off"] and rig.host().status.membership is None


def test_a_host_that_is_first_seen_off_wakes_at_once(make):
    rig = make(start=False)
    rig.shelf.press("1", False)
    rig.ask("wake").start()
    assert rig.run(30).host().state == "Available" and ("a", "Tripped") not in rig.events


def test_wake_on_lan_wakes_hosts_that_all_went_down_together(make):
    rig = make(3, cuts=False, policy="OnDemand", idleAfter="5h")
    for name in rig.names:
        rig.shelf.become(rig.machines[name], "halted")
    rig.run(60).ask("wake").want("b").run(60)
    assert [rig.host(name).state for name in "ab"] == ["Available"] * 2


# People.


def test_an_old_request_to_sleep_does_not_outrank_a_login_of_a_later_boot(make):
    rig = make().ask("sleep").run(HOUR)
    rig.shelf.on_change = lambda machine: machine.state == "up" and work(rig, "LoggedIn")
    rig.shelf.press("1", True)
    assert rig.run(HOUR).log() == ["halt", "off"] and rig.shows() == ("Parking", "LoggedIn")


@pytest.mark.parametrize("kind", ["LoggedIn", "Inhibited", "PackageManager"])
def test_a_persons_work_keeps_an_idle_host_on_and_is_named(make, kind):
    rig = work(make(policy="OnDemand", hardOff=True), kind).run(HOUR)
    assert rig.log() == [] and rig.shows() == ("On", kind) and "alice" in rig.power().message
    assert rig.host().state == "Available"
    assert work(rig, None).run(55).log() == []
    assert rig.run(100).log() == ["halt", "off"]


@pytest.mark.parametrize(
    ("kind", "by_person", "sleeps"),
    [
        ("LoggedIn", True, True),
        ("LoggedIn", False, False),
        ("Inhibited", True, False),
        ("PackageManager", True, False),
    ],
)
def test_only_a_persons_own_request_outranks_a_login_and_it_outranks_nothing_else(
    make, kind, by_person, sleeps
):
    rig = work(make(), kind).ask("sleep", by_person=by_person).run(600)
    assert bool(rig.log()) is sleeps and rig.shows() == (
        ("Off", "Requested") if sleeps else ("Parking", kind)
    )


def test_work_that_begins_as_the_halt_is_recorded_stops_it(make):
    rig = make()
    rig.run(10)

    def begin_work(old, new):
        if new and new.status.power and new.status.power.step == "Asking":
            work(rig, "Inhibited")

    with rig.caches.hosts.on_change(begin_work):
        rig.ask("sleep").run(600)
    assert rig.log() == [] and rig.shows() == ("Parking", "Inhibited")


def test_a_cycle_that_cannot_run_now_is_withdrawn_and_does_not_strike_later(make):
    rig = work(make(), "PackageManager").ask("cycle").run(10)
    assert work(rig, None).run(HOUR).log() == [] and not rig.host().annotations


@pytest.mark.parametrize("action", ["sleep", "force-sleep", "cycle"])
def test_no_request_touches_a_foreign_kubelet(make, action):
    rig = make(hardOff=True)
    rig.machines["a"].foreign = 0
    assert rig.ask(action).run(600).log() == []


@pytest.mark.parametrize("arrival", ["login", "kubelet"])
def test_the_gate_is_asked_again_by_a_leader_that_takes_over_at_asking(make, arrival):
    rig = make(policy="OnDemand")
    rig.kube.after_write = lambda: rig.power().step == "Asking" and rig.crash(down=20)
    rig.until(lambda: rig.power().step == "Asking").kube.after_write = lambda: None
    work(rig, "LoggedIn") if arrival == "login" else setattr(rig.machines["a"], "foreign", 0)
    assert rig.run(HOUR).log() == [] and rig.power().step == "Running"


def test_a_host_that_may_never_have_been_told_to_halt_is_not_cut_for_a_short_silence(make):
    rig = make(policy="OnDemand", bootTimeout="5m")
    rig.kube.after_write = lambda: rig.power().step == "Asking" and rig.crash(down=5)
    rig.until(lambda: rig.power().step == "Asking").kube.after_write = lambda: None
    rig.shelf.become(rig.machines["a"], "hung")
    rig.run(200).shelf.become(rig.machines["a"], "up")
    assert work(rig, "Inhibited").run(HOUR).log() == [] and rig.shows() == ("On", "Inhibited")


def test_hard_off_spares_a_host_that_restarts_into_a_login(make):
    rig = make(policy="OnDemand", hardOff=True)
    machine = rig.machines["a"]
    machine.restarts = True
    rig.until(rig.log).shelf.on_change = lambda _: machine.state == "up" and work(rig, "LoggedIn")
    assert rig.run(HOUR).log() == ["halt"] and rig.shows() == ("On", "LoggedIn")


def test_a_persons_park_stops_the_policy_and_the_webhook_and_outlasts_a_hooks(make):
    rig = put_to_sleep(make(policy="OnDemand")).ask("park", by_person=False).ask("park", reason="lid off")
    with pytest.raises(Declined, match="lid off"):
        rig.ask("wake", by_person=False)
    assert rig.ask("unpark", by_person=False).want().run(HOUR).log() == []
    assert "lid off" in rig.power().message
    assert rig.ask("unpark").run(30).host().state == "Available"


def test_a_person_who_parks_a_host_in_the_middle_of_a_recovery_keeps_it_off(make):
    rig = make(recoverAfter="1m")
    rig.shelf.become(rig.machines["a"], "hung")
    assert rig.until(lambda: rig.power().step == "Off").ask("park").run(HOUR).log() == ["off while hung"]


# Hosts that do not halt or boot as they should.


@pytest.mark.parametrize("shutdown", [60, 180, 900])
def test_a_slow_shutdown_is_cut_only_after_it_has_ended(make, shutdown):
    rig = make()
    rig.machines["a"].shutdown = shutdown
    assert rig.ask("sleep").run(shutdown + 20).log() == ["halt"]
    assert rig.run(90).log() == ["halt", "off"]


def test_a_host_that_cannot_be_observed_during_its_halt_waits_and_can_be_woken_afterwards(make):
    rig = make(policy="OnDemand")
    rig.until(rig.log).shelf.network = "blind"
    assert rig.run(600).log() == ["halt"] and rig.shows() == ("Unknown", "NotObserved")
    assert "Secret" in rig.power().message
    rig.shelf.network = "up"
    assert rig.want().run(120).log() == ["halt", "off", "on"] and rig.host().state == "Available"


def test_a_board_that_restarts_instead_of_halting_is_reported_and_goes_back_to_work(make):
    rig = make(policy="OnDemand")
    rig.machines["a"].restarts = True
    assert rig.run(HOUR).log() == ["halt"] * 3
    assert rig.shows() == ("Failed", "Restarted") and rig.host().state == "Available"
    rig.machines["a"].restarts = False
    assert rig.edit(idle_watts=3).run(120).log()[3:] == ["halt", "off"]


@pytest.mark.parametrize("trouble", ["hung", "halt_fails", "restarts", "no_sshd", "refuses_key"])
@pytest.mark.parametrize(
    ("action", "hard", "cut"), [("sleep", False, False), ("sleep", True, True), ("force-sleep", False, True)]
)
def test_a_host_that_cannot_be_halted_is_cut_only_when_asked_by_name(make, trouble, action, hard, cut):
    rig = make(hardOff=hard)
    machine = rig.machines["a"]
    rig.shelf.become(machine, "hung") if trouble == "hung" else setattr(machine, trouble, True)
    assert rig.ask(action).run(900).shelf.live["1"] is not cut


@pytest.mark.parametrize(("trouble", "reason"), [("refuses_key", "LoginRefused"), ("no_sshd", "Unreachable")])
def test_hard_off_spares_an_idle_host_that_runs_and_gives_no_login(make, trouble, reason):
    rig = make(policy="OnDemand", hardOff=True, recoverAfter="1m")
    setattr(rig.machines["a"], trouble, True)
    assert rig.run(HOUR).log() == [] and rig.shows() == ("On", reason)


@pytest.mark.parametrize(
    "call", [lambda rig: rig.want(), lambda rig: rig.ask("wake"), lambda rig: rig.ask("cycle")]
)
def test_a_host_that_someone_booted_without_sshd_is_not_cut(make, call):
    rig = put_to_sleep(make(policy="OnDemand"))
    rig.machines["a"].no_sshd = True
    rig.shelf.press("1", True)
    assert call(rig.run(35)).run(HOUR).log() == []


def test_waking_a_halted_board_on_a_live_outlet_cycles_it_once_and_a_pod_does_not(make):
    rig = make(policy="OnDemand")
    rig.shelf.become(rig.machines["a"], "halted")
    assert rig.want().run(HOUR).log() == []
    assert rig.ask("wake").run(55).log() == []
    assert rig.run(60).log() == ["off", "on"] and rig.host().state == "Available"
    rig.shelf.become(rig.machines["a"], "hung")
    assert rig.run(HOUR).log() == ["off", "on"]


def test_a_key_that_changed_during_sleep_is_named_as_soon_as_sshd_answers(make):
    rig = put_to_sleep(make())
    rig.machines["a"].refuses_key = True
    rig.ask("wake").until(lambda: rig.machines["a"].state == "up")
    assert rig.run(1).shows() == ("Booting", "AuthFailed")
    assert rig.run(20).host().status.condition("Ready").reason == "AuthFailed"


def test_recovery_cycles_three_times_at_most(make):
    rig = make(recoverAfter="5m")
    rig.machines["a"].never_boots = True
    rig.shelf.become(rig.machines["a"], "firmware")
    assert rig.run(295).log() == []
    assert rig.run(2 * HOUR).log() == ["off while firmware", "on"] * 3


def test_recovery_spares_a_fleet_in_an_outage_and_starts_its_timer_again_with_each_leader(make):
    rig = make(3, recoverAfter="5m")
    for name in "ab":
        rig.shelf.become(rig.machines[name], "hung")
    assert rig.run(HOUR).shelf.log == []
    rig.crash()
    rig.shelf.become(rig.machines["b"], "up")
    assert rig.run(290).log() == []
    assert rig.run(90).log() == ["off while hung", "on"]


def test_silence_counts_for_nothing_while_the_device_is_silent_too(make):
    rig = make(policy="OnDemand", hardOff=True, recoverAfter="1m")
    rig.shelf.network = "partitioned"
    rig.run(HOUR).shelf.network = "up"
    assert rig.run(20).log() in ([], ["halt"])


@pytest.mark.parametrize(("trouble", "reason"), [("trips", "Tripped"), ("unfit", "MemoryCgroupDisabled")])
def test_waking_that_serves_no_purpose_backs_off_stops_and_names_its_cause(make, trouble, reason):
    rig = put_to_sleep(make(policy="OnDemand", idleAfter="0s", device={"pollInterval": "1s"}))
    setattr(rig.machines["a"], trouble, True)
    for _ in range(20):
        rig.want().run(90).want(wanted=trouble == "trips").run(90)
    assert rig.log().count("on") == 3 and rig.shows() == ("Failed", reason)
    setattr(rig.machines["a"], trouble, False)
    assert rig.ask("wake").run(30).host().state == "Available"


def test_an_outlet_that_a_watchdog_keeps_switching_on_is_left_on(make):
    rig = make(policy="OnDemand")
    rig.shelf.on_change = lambda machine: (
        machine.state == "off" and rig.loop.call_later(120, rig.shelf.press, "1", True)
    )
    assert rig.run(2 * HOUR).log() == ["halt", "off"] * 3 and rig.shows() == ("Failed", "CameBackOn")


@pytest.mark.parametrize("hours", [1, -1])
def test_a_step_of_the_wall_clock_moves_no_wait(make, hours):
    def play(step):
        rig = make(policy="OnDemand")
        rig.machines["a"].shutdown, times = 20, []
        rig.shelf.on_change = lambda machine: times.append(round(rig.loop.time()))
        for _ in range(30):
            rig.run(5).skew += step
        return rig.log(), times

    assert play(timedelta(hours=hours)) == play(timedelta())


# Devices.


def test_a_switch_that_obeys_late_costs_only_its_own_delay(make):
    rig = proved_by_cycle(make(table=False))
    rig.shelf.device = "late"
    rig.ask("sleep").until(lambda: rig.shows()[0] == "Failed")
    assert rig.ask("wake").run(80).host().state == "Available" and rig.log() == ["halt", "off", "on"]


def test_an_ignored_cut_is_failed_and_then_tried_again(make):
    rig = make()
    rig.shelf.device = "deaf"
    assert rig.ask("sleep").run(600).shows() == ("Failed", "SwitchIgnored") and rig.host().owed_switching
    rig.shelf.device = "honest"
    assert rig.ask("wake").run(700).log() == ["halt", "off", "on"] and rig.host().state == "Available"


@pytest.mark.parametrize(
    ("how", "reason"), [("read-only", "AccessDenied"), ("forgetful", "DeviceUnreachable")]
)
def test_a_device_that_takes_no_command_or_cannot_be_asked_is_found_out_before_the_halt(make, how, reason):
    rig = make(hardOff=True)
    rig.shelf.device = how
    assert rig.edit(policy="OnDemand").run(HOUR).log() == [] and rig.shows() == ("Unknown", reason)
    assert rig.host().state == "Available"
    rig.shelf.device = "honest"
    assert rig.run(90).log() == ["halt", "off"]


@pytest.mark.parametrize(("table", "outage", "log"), [(True, 600, 3), (False, 25, 3), (False, 600, 1)])
def test_a_cycle_outlasts_a_failing_device_unless_that_leaves_an_unproved_outlet_unwatched(
    make, table, outage, log
):
    rig = make(table=table, device={"pollInterval": "5s"}).ask("cycle")
    rig.until(rig.log).shelf.device = "dead"
    rig.run(outage).shelf.device = "honest"
    assert rig.run(HOUR).log() == ["halt", "off", "on"][:log] and not rig.host().annotations
    assert rig.shows()[0] == ("On" if log == 3 else "Failed")


@pytest.mark.parametrize("restarted", [True, False])
def test_a_cut_that_had_to_wait_for_its_device_is_made_only_if_the_board_stays_silent(make, restarted):
    rig = make(policy="OnDemand")
    rig.until(rig.log).shelf.device = "dead"
    assert rig.run(300).log() == ["halt"] and rig.shows() == ("Failed", "DeviceUnreachable")
    rig.shelf.device, rig.machines["a"].never_boots = "honest", restarted
    if restarted:
        rig.want().shelf.become(rig.machines["a"], "firmware")
        rig.run(50).shelf.become(rig.machines["a"], "starting")
    assert rig.run(200).log() == (["halt"] if restarted else ["halt", "off"])


def test_a_dead_device_fails_a_sleeping_host_and_leaves_a_running_one_in_the_pool(make):
    rig = put_to_sleep(make(2, policy="OnDemand", idleAfter="5m"))
    rig.shelf.device = "dead"
    assert rig.run(HOUR).shelf.log == [] and rig.host("b").state == "Available"
    assert (rig.shows(), rig.shows("b")) == (
        ("Failed", "DeviceUnreachable"),
        ("Unknown", "DeviceUnreachable"),
    )
    rig.shelf.device = "honest"
    assert rig.run(35).shows()[0] == "Off"


def test_an_outlet_that_fails_a_guard_is_never_switched(make):
    rig = make(device={"protectedOutlets": [1]}).ask("force-sleep").run(60)
    assert rig.shows() == ("Failed", "ProtectedOutlet") and rig.log() == []


# Whose outlet it is.


def test_with_no_evidence_an_outlet_is_cut_only_after_a_cycle(make):
    rig = make(table=False, policy="OnDemand", hardOff=True).run(HOUR)
    assert (
        rig.log() == [] and rig.shows() == ("On", "Unproved") and "kpssh host cycle a" in rig.power().message
    )
    assert rig.ask("sleep").run(600).log() == []
    assert proved_by_cycle(rig).run(120).log() == ["halt", "off"]


@pytest.mark.parametrize("action", ["auto", "sleep", "force-sleep", "cycle"])
def test_evidence_against_an_outlet_refuses_every_cut(make, action):
    rig = make(policy="OnDemand", hardOff=True).edit(outlet="2").ask(action).run(HOUR)
    assert (
        rig.shelf.log == [] and rig.shows() == ("Failed", "WrongOutlet") and rig.host().state == "Available"
    )


@pytest.mark.parametrize("outage", range(60, 90, 3))
def test_a_forced_sleep_that_waited_for_the_device_asks_it_whose_outlet_it_is(make, outage):
    rig = make().run(60)
    rig.shelf.device = "dead"
    rig.edit(outlet="2").ask("force-sleep").run(outage)
    rig.shelf.device = "honest"
    assert rig.run(600).shelf.log == [] and rig.shows() == ("Failed", "WrongOutlet")


def test_only_a_cycle_or_another_outlet_ends_a_refutation(make):
    rig = make(table=False, policy="OnDemand", recoverAfter="1m", outlet=2).ask("cycle").run(HOUR)
    assert rig.log("router") == ["off while up", "on"] and rig.shows() == ("Failed", "NotReturned")
    rig.shelf.become(rig.machines["a"], "firmware")
    for action in ("wake", "sleep", "force-sleep", "auto"):
        assert rig.edit(idle_watts=len(action)).ask(action).run(600).shows() == ("Failed", "NotReturned")
    assert len(rig.shelf.log) == 3
    assert rig.edit(outlet="1").run(60).shows() == ("On", "Unproved")


def test_a_corrected_outlet_is_not_called_wrong_while_the_device_is_still_being_asked(make):
    rig = make(policy="OnDemand", outlet=2).run(60)
    assert rig.shows() == ("Failed", "WrongOutlet")
    rig.shelf.device = "slow"
    assert rig.edit(outlet="1").run(4).shows()[0] == "On" and rig.power().proved_by is None


def test_two_crossed_outlets_cannot_prove_each_other(make):
    rig = make(2, table=False).edit(outlet="2").edit("b", outlet="1").ask("cycle").ask("cycle", "b").run(HOUR)
    assert [rig.power(name).proved_by for name in "ab"] == [None, None] and any(
        rig.shows(name)[1] == "NotReturned" for name in "ab"
    )
    assert all(rig.shelf.live.values())


def test_hosts_that_wait_for_their_cycle_go_on_working(make):
    rig = make(3, table=False).join().join("b").join("c")
    for name in rig.names:
        rig.ask("cycle", name)
    assert sorted(rig.run(20).host(name).state for name in rig.names) == ["InUse", "InUse", "Maintenance"]
    assert [rig.run(300).power(name).proved_by for name in rig.names] == ["PowerCycle"] * 3


def test_a_cycle_that_is_stuck_keeps_no_other_host_from_waking(make):
    rig = make(2, table=False).ask("force-sleep", "b").run(60).ask("cycle")
    command = rig.shelf.command
    rig.shelf.command = lambda outlet, on: (outlet, on) == ("1", True) or command(outlet, on)
    rig.until(lambda: rig.power().step == "Off").ask("wake", "b")
    assert rig.run(180).host("b").state == "Available"


def test_the_webhook_does_not_try_a_refuted_outlet_again(make):
    rig = make(table=False, outlet=2)
    for _ in range(3):
        rig.ask("cycle", by_person=False).run(600).shelf.become(rig.machines["a"], "up")
    assert rig.log("router") == ["off while up", "on"]


def test_a_network_outage_during_a_cycle_does_not_refute_the_outlet(make):
    rig = make(table=False).ask("cycle")
    rig.until(lambda: rig.power().step == "Switched").shelf.network = "partitioned"
    rig.run(600).shelf.network = "up"
    assert rig.run(60).power().refuted is None and rig.shows()[0] == "On"


def test_a_host_whose_port_is_closed_is_not_taken_for_off_because_its_outlet_is(make):
    rig = make(table=False, outlet=3)
    rig.machines["a"].no_sshd = True
    rig.shelf.press("3", False)
    assert rig.run(60).ask("sleep").run(600).shows() == ("Unknown", "NotObserved")


def test_a_host_that_runs_while_its_outlet_is_off_is_on_the_wrong_outlet(make):
    rig = make(table=False, policy="OnDemand", outlet=3)
    rig.shelf.press("3", False)
    assert rig.run(HOUR).shows() == ("Failed", "WrongOutlet") and rig.shelf.log == []


def test_a_host_that_only_reboots_slowly_does_not_prove_another_machines_outlet(make):
    rig = make(table=False, outlet=2, haltGrace="2s", device={"minOffTime": "30s"})
    rig.machines["a"].restarts = True
    assert rig.ask("cycle").run(600).power().proved_by is None and all(rig.shelf.live.values())


@pytest.mark.parametrize("is_live", [True, False])
def test_a_halted_host_is_still_cut_once_a_mistyped_outlet_has_been_corrected(make, is_live):
    rig = make(policy="OnDemand")
    rig.shelf.live["2"] = is_live
    rig.until(lambda: rig.machines["a"].state == "halted").edit(outlet="2").run(600)
    assert rig.log() == ["halt"] and rig.shows()[0] == "Failed"
    assert rig.edit(outlet="1").run(600).log() == ["halt", "off"] and rig.log("router") == []
    assert rig.want().run(60).host().state == "Available"


def test_a_cycle_that_the_device_refuses_does_not_cost_a_halted_host_the_proof_of_its_own_outlet(make):
    rig = make(policy="OnDemand")
    rig.until(lambda: rig.machines["a"].state == "halted").edit(outlet="2").ask("cycle").run(600)
    assert rig.log("router") == [] and rig.power().refuted
    assert rig.power().proved_by and rig.log() == ["halt"]


def test_a_mistyped_outlet_that_reads_as_off_does_not_end_a_cut_that_is_being_retried(make):
    rig = make(policy="OnDemand")
    rig.shelf.live["2"] = False
    rig.until(lambda: rig.power().step == "Cutting").edit(outlet="2").run(600)
    assert rig.log() == ["halt"] and rig.shows()[0] == "Failed"


def test_an_outlet_that_is_named_during_a_cycle_is_not_proved_by_it(make):
    rig = make(table=False).ask("cycle")
    rig.until(lambda: rig.power().step == "Switched").edit(outlet="2")
    assert rig.run(100).power().proved_by is None and rig.host().state == "Available"


@pytest.mark.parametrize("loses_its_lease", [True, False])
def test_a_cycle_that_cuts_the_api_server_restores_it_and_never_cuts_it_again(make, loses_its_lease):
    rig = make(table=False, outlet=2)
    router = rig.machines["router"]
    rig.shelf.on_change = lambda _: setattr(rig.kube, "is_down", router.state != "up")
    rig.ask("cycle").until(lambda: rig.kube.is_down)
    if loses_its_lease:
        rig.stop()
        rig.start()
    assert rig.run(HOUR).log("router") == ["off while up", "on"] and rig.shows() == ("Failed", "NotReturned")


@pytest.mark.parametrize("table", [True, False])
def test_two_clones_that_swap_addresses_are_both_left_alone_and_say_why(make, table):
    rig = proved_by_cycle(make(2, table=table)).join()
    a, b = rig.machines["a"], rig.machines["b"]
    a.address, b.address = b.address, a.address
    rig.edit(policy="OnDemand").edit("b", policy="OnDemand", hard_off=True).run(HOUR)
    assert rig.shelf.log == [] and [rig.shows(name) for name in "ab"] == [("Failed", "IdentityConflict")] * 2
    a.address, b.address = b.address, a.address
    assert rig.run(HOUR).shelf.log == ([("b", "halt"), ("b", "off")] if table else [])


def test_a_host_with_an_old_shim_sleeps_only_on_request(make):
    rig = make(table=False, start=False, policy="OnDemand")
    rig.machines["a"].old_shim = True
    rig.set_status(identity=None).start()
    assert proved_by_cycle(rig).run(HOUR).log() == [] and rig.shows() == ("On", "Unidentified")
    assert rig.ask("sleep").run(60).log() == ["halt", "off"]


# Crashes and upgrades.


@pytest.mark.parametrize("action", ["sleep", "cycle"])
def test_a_crash_after_any_write_or_side_effect_changes_nothing_but_the_time_taken(make, action):
    def play(fatal):
        rig, count = make().join(), iter(range(1000))
        rig.kube.after_write = rig.shelf.on_change = lambda *_: next(count) == fatal and rig.crash()
        rig.ask(action).run(400)
        return (rig.log(), rig.shows(), sorted(rig.host().annotations), rig.host().owed_switching), next(
            count
        )

    smooth, moments = play(None)
    assert smooth[0] == ["halt", "off", *(["on"] if action == "cycle" else [])] and moments > 10
    for fatal in range(moments):
        assert play(fatal)[0] == smooth, fatal


def test_every_step_can_be_reached_and_left():
    assert {step for row in TABLE.values() for step in row.leads_to} == set(TABLE) == set(PowerStep)


OLD_PROOF = {"provedOutlet": "1@0123456789abcdef", "bootID": "boot-before", "since": "2025-12-31T00:00:00Z"}
OLD_FAILURE = {"state": "Failed", "failures": 3, "failedSettings": "abc", "retryTime": "2025-12-31T00:00:15Z"}


@pytest.mark.parametrize(
    ("stored", "machine", "parked", "ends", "log"),
    [
        ({"state": "On", "idleSince": "2025-12-31T00:00:00Z"}, "up", False, ("On", "Manual"), []),
        ({"state": "Unknown", "reason": "Checking"}, "up", True, ("On", "Manual"), []),
        ({"state": "Unknown", "reason": "Checking"}, "off", True, ("Off", "Manual"), []),
        ({"state": "Parking", "silentSince": "2025-12-31T00:00:00Z"}, "up", True, ("On", "Manual"), []),
        ({"state": "Halting", "step": "Asking"}, "up", True, ("On", "Manual"), []),
        ({"state": "Halting", "step": "Asked"}, "halted", True, ("Failed", "Unproved"), []),
        ({"state": "Halting", "step": "Cutting", "halted": True}, "halted", True, ("Failed", "Unproved"), []),
        ({"state": "Halting", "step": "Cutting", "halted": True}, "off", True, ("Off", "Manual"), []),
        ({"state": "Halting", "step": "Cutting", "restore": True}, "off", True, ("On", "Manual"), ["on"]),
        ({"state": "Halting", "step": "Forcing"}, "up", True, ("On", "Manual"), []),
        ({"state": "Off"}, "off", True, ("Off", "Manual"), []),
        ({"state": "Off", "restore": True, "reason": "Rehearsal"}, "off", True, ("On", "Manual"), ["on"]),
        ({"state": "Off", "cycled": True, "request": "cycle"}, "off", True, ("On", "Manual"), ["on"]),
        ({"state": "Booting", "step": "Switching", "restore": True}, "off", True, ("On", "Manual"), ["on"]),
        (
            {"state": "Booting", "step": "Switched", "switchedOutlet": "1@0"},
            "firmware",
            True,
            ("On", "Manual"),
            [],
        ),
        ({"state": "Booting", "step": "Found"}, "firmware", True, ("On", "Manual"), []),
        ({"state": "Failed", "reason": "DeviceUnreachable"}, "off", True, ("Off", "Manual"), []),
        (
            {"state": "Failed", "reason": "SwitchIgnored", "restore": True},
            "off",
            True,
            ("On", "Manual"),
            ["on"],
        ),
        (OLD_FAILURE | {"reason": "Restarted"}, "up", False, ("On", "Manual"), []),
        (OLD_FAILURE | {"reason": "BootTimeout"}, "halted", True, ("Failed", "BootTimeout"), []),
        (OLD_FAILURE | {"reason": "NotReturned"}, "up", False, ("Failed", "NotReturned"), []),
    ],
)
def test_a_status_that_the_last_release_stored_goes_on_safely(make, stored, machine, parked, ends, log):
    rig = make(start=False).set_status(identity=None, power=PowerStatus.model_validate(OLD_PROOF | stored))
    rig.annotate({names.MAINTENANCE: "power" if parked else None, names.POWER_REQUEST: stored.get("request")})
    rig.shelf.live["1"] = machine != "off"
    rig.shelf.become(rig.machines["a"], machine)
    rig.start()
    assert (rig.run(600).shows(), rig.log(), rig.host().annotations) == (ends, log, {})
    assert not {"halted", "restore", "cycled", "failures"} & rig.power().dump().keys()
    rig.ask("cycle").run(600)
    assert rig.host().state == "Available" and rig.power().proved_by
