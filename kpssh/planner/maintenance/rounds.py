"""One class's round of maintenance: whose turn begins, whose ends early, and why the others wait."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from kpssh.api.host import SSHHost, UpgradeCheck
from kpssh.api.maintenance import NOT_STARTED, MaintenanceStep, Turn
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.profile import PhaseName, SSHJoinProfile
from kpssh.planner.disruption.drift import is_upgrade
from kpssh.planner.disruption.rollout import roll
from kpssh.planner.disruption.upgrades import trial_host
from kpssh.planner.disruption.view import DisruptionView, Note
from kpssh.planner.maintenance.eligibility import Eligibility, order
from kpssh.planner.maintenance.windows import due_since, is_set_aside, last_maintained, open_since

_LONGEST_DRAIN = timedelta(hours=1)

WhyCannotRun = Callable[[SSHHost, SSHJoinProfile, PhaseName], str | None]


class Round:
    def __init__(
        self,
        view: DisruptionView,
        node_class: SSHNodeClass,
        profile: SSHJoinProfile,
        cannot_run: WhyCannotRun,
    ) -> None:
        self._view, self._class, self._profile, self._cannot_run = view, node_class, profile, cannot_run
        self._eligibility = Eligibility(view.snapshot)
        self._opened = open_since(node_class, view.now)
        self._hosts = sorted(filter(node_class.selects, view.snapshot.hosts), key=order)
        self._under_way = [host for host in self._hosts if host.turn]
        self._failed = [host for host in self._hosts if host.maintenance_failure and not is_set_aside(host)]
        self._last_success = max(map(last_maintained, self._hosts), default=view.now)

    def next_turn(self) -> tuple[SSHHost, Turn] | None:
        turn = Turn(node_class=self._class.name, since=self._view.now)
        if trial := self._trial():
            return trial, turn.but(trial=True)
        due = (host for host in self._hosts if not host.turn and self.due_since(host))
        return next(((host, turn) for host in due if not self.why_waiting(host)), None)

    def called_off(self) -> Iterator[tuple[SSHHost, str]]:
        """The turns that have not touched their host yet and must end, each with the reason."""
        for host in self._under_way:
            turn = host.turn
            if not (turn and turn.step is MaintenanceStep.PREPARING and turn.node_class == self._class.name):
                continue
            began = self.due_since(host)
            why = self._eligibility.postponement(host)
            if turn.trial:
                why = why or (None if self._has_upgrades() else "no node waits for the upgrade any more")
            elif began is None:
                # A host that is being drained or woken goes on, unless its drain is stuck.
                is_late = host.status.claim_ref and self._view.now - turn.since > _LONGEST_DRAIN
                why = why or ("the window has closed" if is_late or self._is_undrained(host) else None)
            else:
                why = why or self._why_stopped(host, began) or self._why_not_drained(host)
            if why:
                yield host, why

    def due_since(self, host: SSHHost) -> datetime | None:
        return due_since(host, self._opened, self._view.now)

    def why_waiting(self, host: SSHHost) -> str | None:
        """Why the turn of a host that is due does not begin."""
        began, failure = self.due_since(host), host.maintenance_failure
        assert began
        if failure and failure.time >= began and failure.edition == self._profile.edition(self._class):
            return "it has failed in this round"
        return (
            self._why_stopped(host, began)
            or self._why_no_room(host, began)
            or self._eligibility.obstacle(host)
            or self._cannot_run(host, self._profile, "maintain")
            or self._why_not_drained(host)
        )

    def _why_stopped(self, host: SSHHost, began: datetime) -> str | None:
        """A failure stops its round. One that has touched a host stops later rounds too."""
        stoppers = [
            each.name
            for each in self._failed
            if (failure := each.maintenance_failure)
            and (failure.reason != NOT_STARTED or failure.time >= began)
        ]
        is_stopped = stoppers and host.name not in stoppers
        return f"the round has stopped at host {stoppers[0]}" if is_stopped else None

    def _why_no_room(self, host: SSHHost, began: datetime) -> str | None:
        window, others = self._class.spec.maintenance, self._under_way
        is_proved = self._last_success >= began and not host.maintenance_failure
        if len(others) < (window.parallel if window and is_proved else 1):
            # The budgets count a node only once its disruption has begun.
            others = list(filter(self._is_undrained, others)) if host.status.claim_ref else []
        return f"it is the turn of {', '.join(each.name for each in others)}" if others else None

    def _is_undrained(self, host: SSHHost) -> bool:
        candidate = self._view.candidates.get(host.status.claim_ref.name) if host.status.claim_ref else None
        return candidate is not None and not self._view.is_going(candidate)

    def _why_not_drained(self, host: SSHHost) -> str | None:
        if (ref := host.status.claim_ref) is None:
            return None
        if (candidate := self._view.candidates.get(ref.name)) is None:
            return "its NodeClaim belongs to no NodePool, so nothing would replace it"
        if host.turn and self._view.is_going(candidate):
            return None
        found = roll(self._view, candidate)
        return found.message if isinstance(found, Note) and not found.wakes else None

    def _has_upgrades(self) -> bool:
        claims = (each for each in self._view.snapshot.claims if each.class_name == self._class.name)
        return any(each.ours and is_upgrade(each, self._class, self._profile) for each in claims)

    def _trial(self) -> SSHHost | None:
        passed = UpgradeCheck(edition=self._profile.edition(self._class))
        is_fetched = any(
            each.status.membership and each.status.membership.upgrade == passed for each in self._hosts
        )
        host = trial_host(self._view.snapshot, self._class) if is_fetched and self._has_upgrades() else None
        is_free = host and not (host.turn or host.maintenance_failure or self._eligibility.obstacle(host))
        return host if is_free else None
