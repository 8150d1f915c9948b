"""What a check finds."""

from dataclasses import dataclass
from enum import StrEnum

from kpssh.fleet.history.states import Trouble


class Level(StrEnum):
    ERROR = "error"
    WARNING = "warning"


@dataclass(frozen=True)
class Finding:
    level: Level
    problem: str
    fix: str


def error(problem: str, fix: str) -> Finding:
    return Finding(Level.ERROR, problem, fix)


def warning(problem: str, fix: str) -> Finding:
    return Finding(Level.WARNING, problem, fix)


def from_message(subject: str, message: str, otherwise: str, level: Level = Level.ERROR) -> Finding:
    trouble = Trouble.of("", message, otherwise)
    return Finding(level, f"{subject}: {trouble.cause}", trouble.fix)
