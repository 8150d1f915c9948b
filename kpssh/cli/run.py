"""`kpssh run`."""

from importlib import import_module
from typing import TYPE_CHECKING

from kpssh.cli.common.options import POWER, PROBE, PROCESS, PROVIDER, with_settings

if TYPE_CHECKING:
    from kpssh.fleet.runtime.settings import Settings


@with_settings(PROCESS | PROBE | PROVIDER | POWER)
def run(settings: "Settings") -> None:
    """Run the probe, provider, reaper and power processes, and restart any that ends.

    Each serves its metrics and health checks on loopback, ten ports above the one before it.
    """
    from kpssh.fleet.runtime.supervisor import PROCESSES, supervise

    supervise(settings, {name: import_module(f"kpssh.{name}.main").main for name in PROCESSES})
