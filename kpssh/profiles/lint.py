"""Finds what would make a profile fail on every host, before any host is touched.

A template is followed down every branch, with a note of where each value may have come from. So a
`leave` that reads `.Vars.region` is found now, not when a node has to go.
"""

import difflib
import re
from collections.abc import Iterable, Iterator

from kpssh.api.profile import PHASES, PhaseName, SSHJoinProfile
from kpssh.profiles.environment import BARE_PHASES, FIELDS
from kpssh.profiles.template import TemplateError, parse
from kpssh.profiles.template.parse import Block, Call, Constant, Expression, Node, Pipeline

_MAPS = ("Vars", "Secrets")
_ADDRESSES = ("HostAddress", "NodeAddress")
_PER_CLAIM = re.compile(r"\$\{?(KPSSH_(?:VAR|SECRET)_\w+)(:?[-+=])?")

# What an expression may be: "$" for the top value, the name of a map, or "" for anything plain.
_Kinds = frozenset[str]
_PLAIN: _Kinds = frozenset({""})


class _Walk:
    def __init__(self, phase: PhaseName) -> None:
        self.phase = phase
        self.faults: list[str] = []

    def nodes(self, nodes: Iterable[Node], dot: _Kinds, variables: dict[str, _Kinds]) -> None:
        for node in nodes:
            if isinstance(node, Block):
                self.block(node, dot, dict(variables))
            elif isinstance(node, Pipeline):
                kinds = self.pipeline(node, dot, variables)
                if not node.variables and "" not in kinds:
                    self.faults.append(f"line {node.line}: printing a whole map is not supported")

    def block(self, block: Block, dot: _Kinds, variables: dict[str, _Kinds]) -> None:
        kinds = self.pipeline(block.pipeline, dot, variables)
        inner = dict(variables)
        if block.keyword == "range":
            if kinds.isdisjoint(_MAPS):
                self.faults.append(f"line {block.pipeline.line}: range needs .Vars or .Secrets")
            inner |= dict.fromkeys(block.pipeline.variables, _PLAIN)
        self.nodes(block.body, {"if": dot, "with": kinds, "range": _PLAIN}[block.keyword], inner)
        self.nodes(block.otherwise, dot, variables)

    def pipeline(self, pipeline: Pipeline, dot: _Kinds, variables: dict[str, _Kinds]) -> _Kinds:
        kinds = self.expression(pipeline.value, pipeline.line, dot, variables)
        variables |= dict.fromkeys(pipeline.variables, kinds)
        return kinds

    def expression(self, value: Expression, line: int, dot: _Kinds, variables: dict[str, _Kinds]) -> _Kinds:
        if isinstance(value, Constant):
            return _PLAIN
        if isinstance(value, Call):
            each = [self.expression(argument, line, dot, variables) for argument in value.arguments]
            return frozenset().union(*each) if value.function in ("and", "or") else _PLAIN
        if isinstance(value.start, Pipeline):
            kinds = self.pipeline(value.start, dot, variables)
        else:
            kinds = dot if value.start == "." else variables[value.start]
        for field in value.fields:
            problems = [self.problem(kind, field) for kind in sorted(kinds)]
            if all(problems):
                self.faults.append(f"line {line}: {problems[-1]}")
                return _PLAIN
            kinds = frozenset({field}) if "$" in kinds and field in _MAPS else _PLAIN
        return kinds

    def problem(self, kind: str, field: str) -> str | None:
        bare = self.phase in BARE_PHASES
        if not kind or (kind == "$" and field not in (*FIELDS, *_MAPS)):
            return f"there is no .{field}"
        if bare and (kind != "$" or field not in (*_ADDRESSES, *_MAPS)):
            path = f".{field}" if kind == "$" else f".{kind}.{field}"
            return f"{self.phase} gets only .HostAddress and .NodeAddress, not {path}"
        return None


def _unset_variables(phase: PhaseName, script: str) -> Iterator[str]:
    """Finds variables that this phase lacks, which `set -u` makes fatal. Any that is set or tested is
    exempt."""
    lines = [(n, line) for n, line in enumerate(script.split("\n"), 1) if not line.lstrip().startswith("#")]
    code = "\n".join(line for _, line in lines)
    if re.search(r"(^|[\s;])(source|eval|set \+\w*u)\b|^[ \t]*\. ", code, re.MULTILINE):
        return
    guarded = {name for name, default in _PER_CLAIM.findall(code) if default}
    guarded |= set(re.findall(r"(?<![\w${])KPSSH_\w+", code))
    for number, line in lines:
        for name, _ in _PER_CLAIM.findall(re.sub(r"'[^']*'|\\.|\s#.*", "", line)):
            if name not in guarded:
                yield f"line {number}: {phase} gets only the host's addresses, not ${name}"


def _faults(phase: PhaseName, script: str) -> Iterator[str]:
    if "\0" in script:
        yield "line {}: a script cannot hold a NUL byte".format(script.partition("\0")[0].count("\n") + 1)
    if script.partition("\n")[0].endswith("\r"):
        yield "line 1: bash cannot run Windows line ends; convert them to LF"
    if phase in BARE_PHASES:
        yield from _unset_variables(phase, script)
    walk = _Walk(phase)
    try:
        walk.nodes(parse(script), frozenset("$"), {"$": frozenset("$")})
    except TemplateError as error:
        yield str(error)
    yield from walk.faults


def faults(profile: SSHJoinProfile) -> list[str]:
    """A profile's faults, each with its phase and line. Any fault makes a class `ProfileInvalid`."""
    found: list[str] = []
    for phase in PHASES:
        found += (f"{phase} {fault}" for fault in _faults(phase, profile.script(phase) or ""))
    return list(dict.fromkeys(found))


def misspelt_vars(profile: SSHJoinProfile, given: Iterable[str]) -> list[str]:
    """A sentence for each var that no script reads, and that is nearly one that a script does."""
    scripts = "\n".join(filter(None, profile.spec.scripts.dump().values()))
    read = {name.lower(): name for name in re.findall(r"(?:KPSSH_VAR_|\.Vars\.|\.Vars \")(\w+)", scripts)}
    return [
        f"profile {profile.name} reads no var {name}; did you mean {read[near[0]]}?"
        for name in given
        if name not in read.values() and (near := difflib.get_close_matches(name.lower(), read, 1, 0.85))
    ]
