"""Suspend to RAM, BMCs and Wake-on-LAN cards: the real controller on a modelled shelf."""

import pytest

from tests.support.power_rig import Rig

WAKERS = pytest.mark.parametrize("waker", [{"cuts": False}, {"bmc": True}], ids=["wol", "bmc"])


@pytest.fixture
def make():
    rigs = []
    yield lambda **options: rigs.append(Rig(**options)) or rigs[0].run(3)
    rigs[0].close()


def asleep(rig):
    return rig.until(lambda: rig.shows()[0] == "Off")


def awake(rig):
    return rig.want().until(lambda: rig.host().state == "Available")


@WAKERS
def test_a_joined_host_leaves_suspends_and_returns_in_the_same_boot(make, waker):
    rig = make(sleep="suspend", policy="OnDemand", **waker)
    boot = rig.join().run(5).machines["a"].boot_id
    asleep(rig.ask("sleep")).ask("auto").run(3600)
    awake(rig).run(30)
    assert rig.log() == ["suspend", "resume"] and rig.machines["a"].boot_id == boot
    assert rig.shows()[0] == "On" and not rig.power().suspended and rig.power().boot_seconds <= 3


@pytest.mark.parametrize("request_", ["force-sleep", "sleep", "cycle", "wake", "auto"])
@pytest.mark.parametrize("reads_as_on", [True, False])
def test_nothing_cuts_a_suspended_host(make, request_, reads_as_on):
    rig = asleep(make(bmc=True, sleep="suspend", policy="OnDemand", hardOff=True, recoverAfter="1m"))
    rig.shelf.live["1"] = reads_as_on
    rig.shelf.on_change = lambda machine, told=rig.shelf.on_change: (
        rig.shelf.live.update({"1": True}),
        told(machine),
    )
    rig.edit(sleep="halt", policy="Manual").ask(request_).crash()
    rig.run(3600)
    assert rig.log() == (["suspend", "resume"] if request_ in ("cycle", "wake") else ["suspend"])


@WAKERS
@pytest.mark.parametrize("step", ["Parking", "Asking", "Asked", "Switching", "Switched"])
def test_a_crash_at_any_step_strands_no_host(make, waker, step):
    rig = make(sleep="suspend", policy="OnDemand", **waker)

    def crash_once():
        if rig.power().step == step:
            rig.kube.after_write = lambda: None
            rig.loop.call_soon(rig.crash)

    rig.kube.after_write = crash_once
    awake(asleep(rig))
    assert rig.log() == ["suspend", "resume"]


@WAKERS
def test_a_host_that_does_not_stay_suspended_goes_back_to_the_pool_uncut(make, waker):
    rig = make(sleep="suspend", policy="OnDemand", hardOff=True, **waker)
    rig.machines["a"].wakes_at_once = True
    rig.run(3600)
    assert (
        rig.log() == ["suspend"] * 3
        and rig.shows() == ("Failed", "StillAwake")
        and rig.host().state == "Available"
    )


def test_a_cycle_proves_wake_on_lan_from_suspend(make):
    rig = make(cuts=False, table=False, sleep="suspend").ask("cycle")
    rig.until(lambda: rig.power().proved_by)
    assert rig.log() == ["suspend", "resume"]


def test_a_plug_cannot_end_a_suspend_so_none_is_begun(make):
    rig = make(sleep="suspend", policy="OnDemand").run(600)
    assert rig.log() == [] and rig.shows() == ("Failed", "Misconfigured")


def test_a_bmc_is_sent_no_cut_unless_the_halt_hangs(make):
    rig = make(bmc=True, policy="OnDemand", haltGrace="5s")
    commands = []
    rig.shelf.on_command = lambda outlet, on: commands.append(on)
    awake(asleep(rig))
    assert False not in commands and rig.log() == ["halt", "on"]
    rig.machines["a"].hangs_at_halt = True
    rig.want(wanted=False).until(lambda: rig.machines["a"].state == "halted").run(180)
    assert False not in commands
    assert asleep(rig).log()[2:] == ["halt", "off"]


def test_a_host_stays_on_until_its_card_is_armed(make):
    rig = make(cuts=False, policy="OnDemand")
    rig.machines["a"].unarmed = True
    assert rig.run(600).shows()[1] == "NotArmed" and "ethtool -s" in rig.power().message and rig.log() == []
    rig.machines["a"].unarmed = False
    assert asleep(rig).log() == ["halt"]


@pytest.mark.parametrize("arch", ["amd64", "arm64"])
def test_a_pc_that_stays_off_is_told_the_firmware_setting(make, arch):
    rig = asleep(make(policy="OnDemand"))
    rig.machines["a"].never_boots = True
    rig.set_status(observed_arch=arch).want().until(lambda: rig.shows()[0] == "Failed")
    assert ("Restore on AC Power Loss" in rig.power().message) == (arch == "amd64")


@WAKERS
@pytest.mark.parametrize("request_", ["auto", "force-sleep", "cycle"])
def test_a_missed_wake_is_repeated_and_no_request_cuts_the_host_meanwhile(make, waker, request_):
    rig = asleep(make(sleep="suspend", policy="OnDemand", hardOff=True, haltGrace="5s", **waker))
    rig.machines["a"].missed_wakes = 2
    rig.want().until(lambda: rig.power().step == "Switched").ask(request_).run(120)
    assert rig.log()[:2] == ["suspend", "resume"]


def test_a_resume_proves_no_outlet_that_can_be_cut(make):
    rig = asleep(make(bmc=True, sleep="suspend", policy="OnDemand"))
    rig.shelf.table = False
    rig.edit(outlet="2").ask("cycle").run(20)
    rig.shelf.become(rig.machines["a"], "up")
    assert not rig.run(60).power().proved_outlet.startswith("2@")


def test_whoever_resumes_a_host_by_hand_outranks_the_earlier_request(make):
    rig = asleep(make(cuts=False, sleep="suspend").ask("sleep")).run(3600)
    rig.shelf.become(rig.machines["a"], "up")
    rig.machines["a"].work["LoggedIn"] = rig.loop.time()
    assert rig.run(600).log() == ["suspend"]


def test_a_host_that_is_off_behind_a_plug_still_wakes_after_it_is_set_to_suspend(make):
    assert awake(asleep(make(policy="OnDemand")).edit(sleep="suspend")).log() == ["halt", "off", "on"]
