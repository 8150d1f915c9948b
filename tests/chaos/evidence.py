"""The record of a storm, and what can be concluded from it about the order of events."""

import bisect
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

# The annotation that goes with a user's cordon, and the end of the name of a host's second SSHHost.
CORDON, TWIN = "example.com/cordoned", "-twin"


@dataclass
class Evidence:
    changes: list
    ticks: list  # (time, the revision of etcd just after it)
    journal: list
    switchings: list
    audit: list
    upsets: list
    foreign: str
    workers: dict  # the Node of each adopted worker, as its owner left it
    secrets: set
    shown: dict

    @cached_property
    def _changes(self):
        found = defaultdict(list)
        for change in self.changes:
            for name in (None, change.object.name.removesuffix(TWIN)):
                found[change.object.KIND, name].append(change)
        return found

    @cached_property
    def _journal(self):
        found = defaultdict(list)
        for entry in self.journal:
            for host in (None, entry["host"]):
                found[host, entry["event"]].append(entry)
        return found

    def of(self, kind, name=None):
        return self._changes[kind, name]

    def earliest(self, change):
        """The change was made after this time, and before `change.time`, when the watch announced it."""
        before = range(bisect.bisect(self.ticks, (change.time,)))
        return next((self.ticks[i][0] for i in reversed(before) if self.ticks[i][1] < change.version), 0)

    def steps(self):
        """Each write to a host: its change, and the host before and after it."""
        last = {}
        for change in self.of("SSHHost"):
            host = change.object
            if (before := last.get(host.uid)) and not (change.deleted or change.listed):
                yield change, before, host
            last[host.uid] = host

    def is_in_a_gap(self, host, moment):
        """Whether the watch was down, so that versions of the host may be missing."""
        return next((each.listed for each in self.of("SSHHost", host) if each.time > moment), False)

    def phases(self, host=None, name=None, event="phase_start"):
        return [each for each in self._journal[host, event] if name in (None, each["phase"])]

    def host_of(self, node, moment):
        """The machine that last ran a kubelet under this Node's name, by the machines' own records."""
        started = (each for each in self.phases(name="join") if each["time"] < moment)
        hosts = [each["host"] for each in started if each["node_name"] == node]
        return node if node in self.workers else hosts[-1] if hosts else None

    def claims_of(self, node):
        """The versions of each claim that has had this Node."""
        had = {each.object.uid: [] for each in self.of("NodeClaim") if each.object.status.node_name == node}
        for each in self.of("NodeClaim"):
            had.get(each.object.uid, []).append(each)
        return list(had.values())

    def joined(self, host, start, end):
        """By its own record, the host was owed a `leave` throughout. An adopted worker never is."""
        if host in self.workers:
            return False
        joins = [each["time"] for each in self.phases(host, "join") if each["time"] < start]
        leaves = self.phases(host, "leave", "phase_end")
        if not joins or self.during(host, joins[-1], end, "disabled by hand"):
            return False
        return not any(each["outcome"] == "success" and joins[-1] < each["time"] < end for each in leaves)

    def during(self, subject, start, end, *kinds):
        """The upsets of these kinds that were in force at some time between the two."""
        return [
            each
            for each in self.upsets
            if each["subject"] in (None, subject)
            and each["kind"] in kinds
            and each["start"] <= end
            and start <= each["end"]
        ]

    def requests(self, verb, resource):
        """What kpssh asked of the API server, and was granted: the name, and the request's start."""
        for entry in self.audit:
            target = entry["objectRef"]
            path = "/".join(filter(None, (target["resource"], target.get("subresource"))))
            if (entry["verb"], path) == (verb, resource) and entry["responseStatus"]["code"] < 300:
                yield target["name"], datetime.fromisoformat(entry["requestReceivedTimestamp"]).timestamp()
