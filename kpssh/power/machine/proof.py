"""Whether an outlet is known to feed this host. A proof belongs to one outlet and one machine."""

from collections.abc import Iterator
from typing import Any

from kpssh.api.holds import CYCLE, FORCE_SLEEP, WEBHOOK
from kpssh.api.host import SSHHost
from kpssh.api.power import PowerState, PowerStatus, PowerStep, Purpose, Refutation
from kpssh.power.machine.policy import Aim, Goal
from kpssh.power.machine.steps import LATE
from kpssh.power.machine.view import PowerView
from kpssh.power.outlets import Evidence, Fault, Plug

POWER_CYCLE = "PowerCycle"
WRONG_OUTLET, NOT_RETURNED = "WrongOutlet", "NotReturned"
_NO_PROOF = dict.fromkeys(("proved_outlet", "proved_machine", "proved_by"))
QUEUED = Fault("Queued", "unproved outlets are switched one at a time, and it waits for its turn")
_COMING_ON = (PowerStep.SWITCHING, PowerStep.SWITCHED)


def is_proved(host: SSHHost, plug: Plug | Fault | None) -> bool:
    status = host.status.power
    if not (status and status.proved_by and isinstance(plug, Plug)):
        return False
    return (status.proved_outlet, status.proved_machine) == (plug.key, host.status.identity)


def refutation(view: PowerView) -> Refutation | None:
    refuted = view.status.refuted
    return refuted if refuted and refuted.outlet == view.key else None


def proving(view: PowerView, source: str) -> dict[str, Any]:
    """The status fields that record a proof of the outlet."""
    machine = view.host.status.identity
    return {"proved_outlet": view.key, "proved_machine": machine, "proved_by": source, "refuted": None}


def against(view: PowerView, reason: str, message: str) -> Refutation:
    fix = f"fix spec.power.outlet, or fix the cabling and run `kpssh host cycle {view.host.name}`"
    return Refutation(outlet=view.key or "", reason=reason, message=f"{message}; {fix}")


def refuting(view: PowerView, refuted: Refutation) -> dict[str, Any]:
    """The status fields that record a refutation.

    If the spec of a halted host names a new outlet, the old outlet's proof stays. The new one may be a typo,
    and the device cannot prove the old one again while the host is halted.
    """
    has_halted = view.status.step in (PowerStep.ASKED, PowerStep.CUTTING)
    return {**({} if has_halted and names_another_outlet(view) else _NO_PROOF), "refuted": refuted}


def names_another_outlet(view: PowerView) -> bool:
    """Whether the spec has been edited away from the outlet that is known to feed the host."""
    return bool(view.status.proved_by) and view.status.proved_outlet != view.key


def ran_without_it(view: PowerView) -> Refutation:
    message = f"it kept running while outlet {view.power.outlet} was off, so that outlet feeds something else"
    return against(view, WRONG_OUTLET, message)


def revised(view: PowerView, goal: Goal) -> PowerStatus | None:
    """The new status, if the host's identity or the device's evidence changes the proof."""
    status, evidence = view.status, view.evidence
    if view.verdict.conflict:
        has_proof_to_drop = status.proved_by or status.switched_outlet
        return status.but(**_NO_PROOF, switched_outlet=None) if has_proof_to_drop else None
    if status.switched_outlet and _has_lost_its_turn(view):
        return status.but(switched_outlet=None)
    if not isinstance(evidence, Evidence) or evidence.agrees is None:
        return None
    if not evidence.agrees:
        refuted = against(view, WRONG_OUTLET, evidence.message)
        return None if refuted == status.refuted else status.but(**refuting(view, refuted))
    # A cut that hit the wrong machine outweighs the device's evidence, until a person asks for a cycle.
    may_prove = not refutation(view) or (
        goal.request == CYCLE and goal.owner != WEBHOOK and not status.purpose
    )
    if may_prove and view.live is not False and not is_proved(view.host, view.plug):
        return status.but(**proving(view, evidence.source))
    return None


def may_test_draw(view: PowerView, goal: Goal) -> bool:
    """Whether to run a test load. It would disturb pods and people, and cycles and forced cuts need none."""
    is_free = not (view.host.status.claim_ref or view.verdict.work or view.verdict.kubelets)
    is_needed = goal.request not in (CYCLE, FORCE_SLEEP) and not is_proved(view.host, view.plug)
    return is_free and is_needed and goal.aim is not Aim.HOLD and not refutation(view)


def must_queue(view: PowerView, *, cycling: bool) -> bool:
    """Whether this host must wait. Two swapped outlets that come on together would both seem proved.

    So a cycle waits for any other switching of such an outlet, and a plain wake waits for a cycle's cut.
    A cycle has the turn for as long as its `switchedOutlet` is set.
    """
    for status in _rivals(view):
        if status.switched_outlet and (cycling or status.purpose is Purpose.CYCLE):
            return True
        if cycling and status.step in _COMING_ON and status.state is not PowerState.FAILED:
            return True
    return False


def _has_lost_its_turn(view: PowerView) -> bool:
    """A stuck cycle loses its turn, so that others can go on. So does one that overlaps another power-on."""
    status = view.status
    if status.state in (PowerState.FAILED, PowerState.UNKNOWN) and view.age > LATE:
        return True
    return status.step in _COMING_ON and any(each.step is PowerStep.SWITCHED for each in _rivals(view))


def _rivals(view: PowerView) -> Iterator[PowerStatus]:
    """The other hosts with unproved outlets, if this host's is unproved too."""
    if is_proved(view.host, view.plug):
        return
    for peer in view.peers():
        status, plug = peer.status.power, view.plugs.get(peer.name)
        is_other = peer.name != view.host.name
        if status and status.parks and is_other and isinstance(plug, Plug) and not is_proved(peer, plug):
            yield status
