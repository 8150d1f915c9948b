"""An Ansible inventory, however it was written: hosts, nested groups, and whose variables win."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from kpssh.api.manifests.reading import MOST_DEPTH
from kpssh.console.entry import FIELDS, Entry, split_login
from kpssh.console.inventory.roles import BASTION, KUBESPRAY_FIELDS, is_kubespray, why_no_worker
from kpssh.console.words import some

MOST_HOSTS = 10_000
TOO_MANY = f"it has more than {MOST_HOSTS:,} hosts; split it"
_MOST_MEMBERSHIPS = 50 * MOST_HOSTS

Note = Callable[[str], None]
Variables = dict[str, str]
# The variables that `group_vars` or `host_vars` holds under a name.
Filed = Callable[[str, str], Variables]

_RANGE = re.compile(r"\[(\d{0,9}:\d{1,9}|[a-z]:[a-z]|[A-Z]:[A-Z])(?::(\d{1,9}))?\]")
_ANSIBLE = {"host": "address", "port": "port", "user": "user"}
_MEANINGS = {
    **{f"ansible_{ssh}{key}": name for key, name in _ANSIBLE.items() for ssh in ("", "ssh_")},
    **{f"kpssh_{name}": name for name in FIELDS},
    "ansible_connection": "connection",
    "ansible_group_priority": "priority",
    "ansible_ssh_common_args": "arguments",
    "ansible_ssh_extra_args": "more_arguments",
    **dict.fromkeys(("ansible_ssh_private_key_file", "ansible_private_key_file"), "key_file"),
    **{name: name for name in KUBESPRAY_FIELDS},
}
_JUMPS = re.compile(r"""(?<![^\s"'])-J|Proxy(?!Jump[= ]none)""")
# One jump host with its user. Without one, ssh would take the user from settings that kpssh does not have.
_PLAIN_JUMP = re.compile(r"""(?:-J|ProxyJump[= ])\s*["']?([\w.-]+@[\w.:\[\]-]+)(?=["'\s]|$)""")


def meaning(variable: str) -> str | None:
    """The field that a variable sets, or None. Other variables may be passwords, so they are never kept."""
    name = variable.lower()
    if name.startswith("kpssh_") and name not in _MEANINGS:
        raise ValueError(
            f"there is no variable {variable[:60]}; after `kpssh_` comes one of {', '.join(FIELDS)}"
        )
    return _MEANINGS.get(name)


def _expand(pattern: str) -> list[str]:
    """Expands a pattern such as `pi-[01:06]`, `rack-[a:c]` or `node[0:10:2]`."""
    if len(pattern) > 400:
        raise ValueError("that is too long for a host")
    parts = _RANGE.split(pattern)
    ranges, formats = [], []
    for bounds, step in zip(parts[1::3], parts[2::3], strict=True):
        low, high = bounds.split(":")
        first, last = (ord(low), ord(high)) if high.isalpha() else (int(low or 0), int(high))
        if first > last or int(step or 1) == 0:
            raise ValueError(f"the range [{bounds}] is empty")
        ranges.append(range(first, last + 1, int(step or 1)))
        formats.append("c" if high.isalpha() else f"0{len(low)}d" if low.startswith("0") else "d")
    if math.prod(map(len, ranges)) > MOST_HOSTS:
        raise ValueError(TOO_MANY)
    return [
        "".join(map(str.__add__, parts[::3], [*map(format, numbers, formats), ""]))
        for numbers in itertools.product(*ranges)
    ]


@dataclass
class _Host:
    line: int
    variables: Variables = field(default_factory=dict)
    groups: set[str] = field(default_factory=set)


class Inventory:
    def __init__(self) -> None:
        self.hosts: dict[str, _Host] = {}
        self.variables: dict[str, Variables] = defaultdict(dict)
        self.parents: dict[str, set[str]] = defaultdict(set, all=set(), ungrouped={"all"})
        self._work = 0

    def add_group(self, group: str, parent: str = "all") -> None:
        if group != "all":
            self.parents[group].add(parent)

    def add_hosts(self, pattern: str, group: str, variables: Variables, line: int) -> None:
        for text in _expand(pattern):
            if not re.search(r"\w", text):
                raise ValueError("that is not a host")
            alias, login = text, {}
            if re.search("[@:]", text):
                login = split_login(text)
                alias = login.pop("address")
            # In a plain list, one address may come with several ports.
            key = f"{alias} {login.get('port', '')}".strip() if group == "all" and not variables else alias
            host = self.hosts.setdefault(key, _Host(line))
            host.variables |= login | variables
            host.groups.add(group)
            self._spend(1)
            if len(self.hosts) > MOST_HOSTS:
                raise ValueError(TOO_MANY)

    def _spend(self, memberships: int) -> None:
        self._work += memberships
        if self._work > _MOST_MEMBERSHIPS:
            raise ValueError(f"its groups have more than {_MOST_MEMBERSHIPS:,} members in all; split it")

    def _depths(self) -> dict[str, int]:
        depths: dict[str, int] = {}
        try:
            for group in TopologicalSorter(self.parents).static_order():
                depths[group] = max((depths[each] + 1 for each in self.parents.get(group, ())), default=0)
                if depths[group] > MOST_DEPTH:
                    raise ValueError(f"its groups are nested more than {MOST_DEPTH} deep")
        except CycleError as error:
            raise ValueError(f"group {error.args[1][0]} is among its own children") from None
        return depths

    def _lineage(self, groups: set[str]) -> set[str]:
        found = set(groups)
        while groups := {parent for each in groups for parent in self.parents.get(each, ())} - found:
            found |= groups
        self._spend(sum(len(self.parents.get(each, ())) for each in found))
        return found

    def _priority(self, group: str) -> int:
        text = self.variables.get(group, {}).get("priority", "1")
        if not re.fullmatch(r"-?[0-9]{1,9}", text):
            raise ValueError(f"ansible_group_priority of {group} is not a number")
        return int(text)

    def entries(self, chosen: Sequence[str], note: Note, filed: Filed) -> list[Entry]:
        depths = self._depths()
        if missing := [group for group in chosen if group not in depths]:
            raise ValueError(f"it has no group {missing[0]}; it has {', '.join(sorted(depths)[:30])}")
        found: list[tuple[str, int, Variables]] = []
        left_out: dict[str, list[str]] = defaultdict(list)
        kubespray = is_kubespray(depths)
        common: Variables = {}
        bastions: set[str] = set()
        for key, host in self.hosts.items():
            alias = key.partition(" ")[0]
            lineage = self._lineage(host.groups - {"all", "ungrouped"} or {"ungrouped"})
            why = why_no_worker(alias, lineage, depths)
            bastions |= {alias} if why == BASTION else set()
            if why == BASTION and kubespray and not common:
                common = {"jump": _login(alias, self._values(alias, host, lineage, depths, filed))}
                note(f"new hosts are reached through {alias[:63]}, as Kubespray reaches them")
            if chosen and lineage.isdisjoint(chosen):
                continue
            if why and not why_no_worker("", lineage.intersection(chosen), depths):
                left_out[why].append(alias[:63])
            else:
                found.append((alias, host.line, self._values(alias, host, lineage, depths, filed)))
        for why, aliases in left_out.items():
            note(f"left out, as {why}: {some(aliases)}")
        if any(values.get("key_file") and "secret" not in values for *_, values in found):
            note("the inventory's private key is not read; `kpssh init --key FILE` makes it the pool's")
        entries = []
        for alias, line, values in found:
            own = {new: values[old] for old, new in KUBESPRAY_FIELDS.items() if kubespray and old in values}
            # Kubespray's defaults for these are templates.
            own = {name: value for name, value in own.items() if "{{" not in value}
            entries.append(_entry(alias, line, values, own if alias in bastions else common | own, note))
        return list(filter(None, entries))

    def _values(
        self, alias: str, host: _Host, lineage: set[str], depths: dict[str, int], filed: Filed
    ) -> Variables:
        # As in Ansible, a child group overrides its parent, then priority and name decide, and the
        # host overrides all. At each level, `group_vars` or `host_vars` overrides the inventory file.
        ranked = sorted(lineage, key=lambda each: (depths[each], self._priority(each), each))
        layers = (
            *(self.variables.get(group, {}) for group in ranked),
            *(filed("group_vars", group) for group in ranked),
            host.variables,
            filed("host_vars", alias),
        )
        return {name: value for layer in layers for name, value in layer.items()}


def _login(alias: str, values: Variables) -> str:
    address = values.get("address", alias)
    place = f"[{address}]" if ":" in address else address
    return f"{values.get('user', 'root')}@{place}:{values.get('port', 22)}"


def _entry(alias: str, line: int, values: Variables, implied: Variables, note: Note) -> Entry | None:
    where = f"line {line} ({alias[:63]})"
    if values.pop("connection", "ssh").lower() not in ("ssh", "smart", "paramiko", "paramiko_ssh"):
        note(f"{where} is left out: Ansible does not reach it by SSH")
        return None
    arguments = f"{values.get('arguments', '')} {values.get('more_arguments', '')}"
    if "jump" not in values and (signs := _JUMPS.findall(arguments)):
        if len(signs) == 1 and (jump := _PLAIN_JUMP.search(arguments)):
            implied = implied | {"jump": jump[1]}
            note(f"{where}, if it is new, is reached through {jump[1][:80]}")
        else:
            note(f"{where} is behind a bastion; give it kpssh_jump, as USER@ADDRESS")
    values = {key: value for key, value in values.items() if value and key in FIELDS}
    for key, value in values.items():
        if "{{" in value or "{%" in value or value.startswith("$ANSIBLE_VAULT"):
            raise ValueError(f"{where}: its {key} is a template or is encrypted; write the value itself")
    named = {"name": alias} if values.get("address", alias) != alias and "name" not in implied else {}
    return Entry(where, {"address": alias, **named, **values}, implied=implied)
