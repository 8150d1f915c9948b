"""The one gate that every halt and every cut must pass.

The machine asks it before it writes its intent, and the executor asks it again right before the act. No
other code decides whether a halt or a cut is safe.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from kpssh.api.holds import CYCLE, FORCE_SLEEP, WAKE, WEBHOOK
from kpssh.api.host import ZOMBIE, HostState
from kpssh.api.maintenance import UPDATE_FAILED
from kpssh.api.power import CHECKING, PowerState, PowerStep, Purpose
from kpssh.api.values.duration import seconds
from kpssh.fleet.observation import Observation, Presence
from kpssh.power.machine import neighbours, proof
from kpssh.power.machine.policy import BORROWED, Aim, Goal
from kpssh.power.machine.steps import HALT_FAILURES, STALL, Decision, Do, Wait, fault_state, show
from kpssh.power.machine.view import FRESH, PowerView
from kpssh.power.outlets import Evidence, Fault, Plug, not_armed

MOST_RECOVERIES = 3
EVIDENCE_LASTS = 60.0
UNPROVED, UNREACHABLE, UNIDENTIFIED = "Unproved", "Unreachable", "Unidentified"


class Act(Enum):
    HALT = auto()
    CUT = auto()  # after a halt
    FORCE = auto()  # a cut with no halt, of a host that should sleep or be cycled
    RECOVER = auto()  # a cut with no halt, of a silent host that should run


@dataclass(frozen=True)
class Refusal:
    reason: str
    message: str
    then: Do | Wait | None = None
    """What to do until the refusal clears. None means that it may last, so the host returns to the pool."""
    state: PowerState | None = None
    parks: bool = True
    """Whether the host is parked while it waits."""

    @property
    def rank(self) -> int:
        """Lasting refusals come first, then open checks, then waits, so that no host is drained in vain."""
        return 0 if self.then is None else 1 if not self.parks else 2 if isinstance(self.then, Do) else 3

    def decision(self, view: PowerView) -> Decision:
        """What to do about this refusal without leaving the current step."""
        if isinstance(self.then, Do):
            return self.then
        is_stuck = view.status.parks and not self.then
        return show(view, self, self.then or Wait(view.poll), PowerState.FAILED if is_stuck else self.state)


@dataclass(frozen=True)
class Case:
    act: Act
    view: PowerView
    goal: Goal
    seen: Observation

    @property
    def forced(self) -> bool:
        return self.goal.request == FORCE_SLEEP

    @property
    def cycling(self) -> bool:
        return self.goal.request == CYCLE or self.view.status.purpose is Purpose.CYCLE

    @property
    def may_try_the_outlet(self) -> bool:
        """A cycle may cut an unproved outlet, but only the one it began on, and while it has the turn."""
        status = self.view.status
        return self.cycling and (not status.purpose or status.switched_outlet == self.view.key)

    @property
    def patience(self) -> Wait | None:
        """A sleep request waits for a refusal to clear. A cycle gives up, to avoid a surprise cut."""
        return Wait(self.view.poll) if self.goal.request and not self.cycling else None


def refusal(act: Act, view: PowerView, goal: Goal) -> Refusal | None:
    """Returns None if the act is safe now, and otherwise the most important refusal."""
    if view.observation is None:
        return _STALE
    case = Case(act, view, goal, view.observation)
    found = [each for check in CHECKS if (each := check(case))]
    return min(found, key=lambda each: each.rank, default=None)


_STALE = Refusal(CHECKING, "it has to be observed again", Do.OBSERVE)


def it_is_the_same_machine(case: Case) -> Refusal | None:
    conflict = case.view.verdict.conflict
    return Refusal(conflict.reason, str(conflict), state=PowerState.FAILED) if conflict else None


def no_foreign_kubelet_runs(case: Case) -> Refusal | None:
    if case.view.verdict.foreign:
        return Refusal("ForeignKubelet", "it runs a kubelet that is not kpssh's, so it is not switched")
    return None


def it_could_be_woken(case: Case) -> Refusal | None:
    """Refuses while the device has a fault, or could not end this kind of sleep."""
    view, facts = case.view, case.seen.facts
    if fault := view.device_fault:
        return Refusal(fault.reason, fault.message, case.patience, fault_state(view))
    suspends = case.act is Act.HALT and view.power.sleep == "suspend" and not (case.forced or case.cycling)
    if suspends and isinstance(view.plug, Plug) and (why := view.plug.why_no_suspend):
        return Refusal("Misconfigured", why, state=PowerState.FAILED)
    if isinstance(view.plug, Plug) and facts and view.plug.outlet in facts.unarmed and not case.forced:
        return Refusal("NotArmed", f"it stays on because {not_armed(view.plug.outlet)}")
    return None


def nothing_speaks_against_the_outlet(case: Case) -> Refusal | None:
    view = case.view
    denied = isinstance(view.evidence, Evidence) and view.evidence.agrees is False
    is_tried_again = case.may_try_the_outlet and case.goal.owner != WEBHOOK and not denied
    if (refuted := proof.refutation(view)) and not is_tried_again:
        return Refusal(refuted.reason, refuted.message, state=PowerState.FAILED)
    return None


def the_outlet_is_proved(case: Case) -> Refusal | None:
    view, evidence = case.view, case.view.evidence
    if view.key is None or proof.is_proved(view.host, view.plug) or case.forced or case.may_try_the_outlet:
        return None
    detail = f" ({evidence.message})" if evidence and evidence.message else ""
    message = f"nothing shows that outlet {view.power.outlet} feeds it{detail}, so that outlet is not cut"
    return Refusal(UNPROVED, f"{message}; run `kpssh host cycle {view.host.name}` while you watch")


def it_is_still_called_for(case: Case) -> Refusal | None:
    """Refuses if the host should no longer be off. A host that has already halted is cut regardless."""
    if case.act in (Act.HALT, Act.FORCE) and case.goal.aim is not Aim.OFF:
        return Refusal(case.goal.reason, case.goal.message)
    return None


def nobody_works_on_it(case: Case) -> Refusal | None:
    """Refuses while the host is in use. A person's request overrides logins in the boot it was made in."""
    facts = case.seen.facts
    is_same_boot = facts is not None and facts.boot_id == case.view.status.request_boot_id
    outranked = ("LoggedIn",) if case.goal.by_person and is_same_boot else ()
    work = [each for each in case.view.verdict.work if each.kind not in outranked]
    if case.forced or not work:
        return None
    holders = ", and ".join(each.holder for each in work[:3])
    return Refusal(work[0].kind, f"it stays on because {holders}", case.patience)


def its_last_update_succeeded(case: Case) -> Refusal | None:
    """A system that is half updated may not boot again."""
    failure = case.view.host.maintenance_failure
    if failure and failure.reason == UPDATE_FAILED and case.act is Act.HALT and not case.goal.request:
        return Refusal(UPDATE_FAILED, "its last update failed, so it does not sleep by itself")
    return None


def its_shim_can_tell(case: Case) -> Refusal | None:
    """An old shim reports neither which machine this is, nor inhibitors and package managers."""
    facts = case.seen.facts
    identity = facts.identity if facts else case.view.host.status.identity
    if not (identity or case.goal.request or case.act is Act.CUT):
        fix = "if it is hardened, run the script of `kpssh host harden` there again"
        return Refusal(
            UNIDENTIFIED, f"it has not said which machine it is, so it does not sleep by itself; {fix}"
        )
    return None


def it_has_left_the_cluster(case: Case) -> Refusal | None:
    host, waiting = case.view.host, Wait(case.view.poll)
    if case.forced or case.act in (Act.CUT, Act.RECOVER):
        return None
    if claim := host.status.claim_ref:
        message = f"NodeClaim {claim.name} is draining; a PodDisruptionBudget holds the power on for its pods"
        return Refusal("Draining", message, waiting)
    # `leave` cannot run on a host that does not answer, so it is not waited for.
    if case.seen.facts and (
        host.status.membership or host.status.holds(ZOMBIE) or case.view.verdict.kubelets
    ):
        return Refusal("Leaving", "it has yet to finish leaving the cluster", waiting)
    if host.state != HostState.MAINTENANCE and not host.status.membership:
        return Refusal("Parking", "the probe has yet to move it to Maintenance", waiting)
    return None


def no_other_unproved_outlet_is_switched(case: Case) -> Refusal | None:
    view = case.view
    if case.goal.request == CYCLE and not view.status.purpose and proof.must_queue(view, cycling=True):
        return Refusal(proof.QUEUED.reason, proof.QUEUED.message, Wait(FRESH), parks=False)
    return None


def it_has_halted(case: Case) -> Refusal | None:
    """While the host still refuses connections its kernel is running, and may be writing to its disks."""
    view = case.view
    if case.act is not Act.CUT:
        return None
    if case.seen.presence is Presence.UNKNOWN and not case.forced:
        message = f"it was told to halt, and kpssh cannot see whether it has ({case.seen.error})"
        fix = f"`kpssh host sleep --force {view.host.name}` cuts it all the same"
        return Refusal("NotObserved", f"{message}; {fix}", Wait(FRESH), PowerState.UNKNOWN)
    grace = seconds(view.power.halt_grace)
    if view.reports_machine and not case.forced:
        grace = max(grace, STALL)  # it is still on, so it has not finished its halt
    # If nobody was watching, the host may have lost power and be booting, which is silent too.
    unwatched = view.resumed or (view.sample and view.sample.since > view.timers.step)
    if unwatched and not case.forced:
        grace = max(grace, seconds(view.power.boot_timeout))
    if view.silence >= grace and case.seen.silent:
        return None
    if case.forced and case.seen.presence is Presence.UNKNOWN and view.age >= grace:
        return None
    message = f"{case.goal.message}; it was told to halt, and is cut once it has been silent for {grace:g}s"
    return Refusal(case.goal.reason, message, Wait(FRESH))


def a_cut_with_no_halt_was_asked_for(case: Case) -> Refusal | None:
    """Only force-sleep, hardOff, recoverAfter, and a cycle or wake of a silent host may cut with no halt."""
    view, seen = case.view, case.seen
    if case.act in (Act.HALT, Act.CUT):
        return None
    halt_failed = view.status.sleep_failure is not None and view.status.sleep_failure.reason in HALT_FAILURES
    if view.cuts and case.act is Act.FORCE and (halt_failed or not seen.facts):
        if case.forced:
            return None
        # Without a login, neither a foreign kubelet nor a person can be ruled out.
        excused = case.goal.request or (halt_failed and seen.presence is not Presence.LOGIN_FAILED)
        if view.power.hard_off and seen.running and excused and not view.heartbeat:
            return None
    needed = _silence_needed(case) if view.cuts and seen.silent and not view.heartbeat else None
    if needed is None:
        return _cannot_be_halted(case)
    if not case.goal.request and neighbours.in_outage(view):
        return Refusal("Outage", "too many hosts are silent at once, so none of them is cut")
    if view.silence < needed:
        waiting = (
            Wait(min(view.poll, needed - view.silence)) if case.goal.request or view.status.parks else None
        )
        return Refusal("Silent", f"it does not answer, and is cut once that has lasted {needed:g}s", waiting)
    return None


def _silence_needed(case: Case) -> float | None:
    power, status, goal = case.view.power, case.view.status, case.goal
    if case.act is Act.FORCE:
        needed = power.halt_grace if power.hard_off else power.boot_timeout if goal.request == CYCLE else None
    elif goal.request == WAKE and status.step is not PowerStep.RUNNING:
        needed = power.boot_timeout
    else:
        made = (status.recoveries or 0) - (status.step is PowerStep.FORCING)
        is_left_alone = goal.aim is Aim.HOLD or goal.reason == BORROWED or case.view.pause
        may_recover = not is_left_alone and made < MOST_RECOVERIES
        needed = power.recover_after if may_recover else None
    return None if needed is None else seconds(needed)


def _cannot_be_halted(case: Case) -> Refusal:
    seen = case.seen
    if seen.facts:
        return Refusal("Answering", "it answers again, so it is not cut without a halt")
    if seen.presence is Presence.LOGIN_FAILED:
        message = f"it runs and refuses kpssh's login, so it is not switched ({seen.error})"
        return Refusal("LoginRefused", message, case.patience)
    if seen.presence is Presence.UNKNOWN:
        message = f"kpssh cannot see whether it runs, so it is not switched ({seen.error})"
        return Refusal("NotObserved", message, case.patience, PowerState.UNKNOWN)
    what = "it does not answer" if seen.silent else "it runs with its SSH port closed"
    fix = f"`kpssh host sleep --force {case.view.host.name}` cuts it all the same"
    return Refusal(UNREACHABLE, f"{what}, so it cannot be halted; {fix}", case.patience)


def the_device_was_asked_whose_outlet_it_is(case: Case) -> Refusal | None:
    """Cables move, so ask the device before each halt. After the halt a switch forgets the host's MAC."""
    view, evidence = case.view, case.view.evidence
    if view.key is None or (case.act is Act.CUT and (view.status.purpose or case.goal.request != CYCLE)):
        return None
    lasts = view.poll if isinstance(evidence, Fault) else EVIDENCE_LASTS
    # A host may be silent because its cable has just been moved.
    settled = view.timers.presence + seconds(view.power.halt_grace)
    predates_silence = case.seen.silent and view.timers.evidence < settled <= view.now
    # force-sleep ignores a fault, so ask again if the device has recovered since.
    has_recovered = isinstance(evidence, Fault) and view.sample and view.timers.evidence < view.sample.since
    is_stale = predates_silence or has_recovered or not view.is_recent(view.timers.evidence, lasts)
    if evidence is None or is_stale:
        return Refusal(CHECKING, "the device has to be asked again", Do.IDENTIFY)
    if isinstance(evidence, Fault) and not case.forced:
        return Refusal(evidence.reason, evidence.message, case.patience, fault_state(view))
    return None


def the_observation_is_fresh(case: Case) -> Refusal | None:
    """Before a halt or a cut, the observation must also have begun after the step was recorded."""
    view = case.view
    is_acting = view.status.step in (PowerStep.ASKING, PowerStep.CUTTING, PowerStep.FORCING)
    return _STALE if not view.observed() or (is_acting and case.seen.began < view.timers.step) else None


CHECKS: tuple[Callable[[Case], Refusal | None], ...] = (
    it_is_the_same_machine,
    no_foreign_kubelet_runs,
    it_could_be_woken,
    nothing_speaks_against_the_outlet,
    it_is_still_called_for,
    nobody_works_on_it,
    its_last_update_succeeded,
    its_shim_can_tell,
    the_device_was_asked_whose_outlet_it_is,
    the_outlet_is_proved,
    it_has_left_the_cluster,
    no_other_unproved_outlet_is_switched,
    it_has_halted,
    a_cut_with_no_halt_was_asked_for,
    the_observation_is_fresh,
)


def act_of(view: PowerView) -> Act:
    """What the current step leads to."""
    if view.status.step is PowerStep.FORCING:
        return Act.RECOVER if view.status.purpose is Purpose.RECOVERY else Act.FORCE
    if view.status.step in (PowerStep.ASKED, PowerStep.CUTTING):
        return Act.CUT
    return Act.HALT if view.observation and view.observation.facts else Act.FORCE
