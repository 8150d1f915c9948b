"""A class's maintenance window, and what a host's status records of its maintenance."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

from pydantic import Field

from kpssh.api.base import Model
from kpssh.api.power import Window
from kpssh.api.values.duration import Duration

# The condition of a class that has a window. It is False if the schedule cannot be read.
SCHEDULED = "MaintenanceScheduled"
# The reasons of a failure. NOT_STARTED means that nothing has run on the host.
NOT_STARTED, INSTALL_FAILED, UPDATE_FAILED = "MaintenanceNotStarted", "InstallFailed", "MaintainFailed"
NOT_BACK = "NotBackFromMaintenance"


class MaintenanceWindow(Window):
    duration: Duration = "4h"
    """How long hosts may begin their turn. One that has begun finishes."""
    parallel: Annotated[int, Field(ge=1)] = 1
    """How many hosts at once, after the first has succeeded."""


class MaintenanceStep(StrEnum):
    PREPARING = "Preparing"
    UPDATING = "Updating"
    REBOOTING = "Rebooting"
    PROBING = "Probing"


class Turn(Model):
    step: MaintenanceStep = MaintenanceStep.PREPARING
    node_class: str
    since: datetime
    trial: bool = False
    """It only tries a new `install`, before any node is drained for that."""
    boot_id: str | None = None
    """The boot that its reboot ends."""

    def __str__(self) -> str:
        return f"it is {'trying an upgrade' if self.trial else 'being maintained'}: {self.step.lower()}"


class MaintenanceFailure(Model):
    reason: str
    message: str = ""
    time: datetime
    edition: str = ""
    """A digest of the class and the profile. Editing either allows another attempt."""


class Maintenance(Model):
    turn: Turn | None = None
    """Set while the host is being drained, woken, updated, rebooted or probed."""
    last_time: datetime | None = None
    """When it was last maintained."""
    failure: MaintenanceFailure | None = None
    """Why its last turn failed."""
