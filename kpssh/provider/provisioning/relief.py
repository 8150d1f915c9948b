"""Carries out `relieveAbove`, as a part of the provisioner's pass. One Node is relieved at a time."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from kpssh.api import names
from kpssh.api.base import Json
from kpssh.api.core import Node
from kpssh.api.values.clock import monotonic
from kpssh.api.values.duration import seconds
from kpssh.fleet.runtime.manager import Manager
from kpssh.fleet.snapshots import take_snapshot
from kpssh.kube.errors import ApiError, NotFound
from kpssh.kube.writes import update
from kpssh.planner.plan import Launch
from kpssh.planner.relief import STEERING, Relief, overloaded, relieve
from kpssh.planner.state.usage import UsageSample
from kpssh.provider.nodeclaim.drain import evict

_TO_RETURN, _LONGEST_MOVE = 5, 300


def _steering(node: Node) -> Json | None:
    return None if node.has_taint(STEERING.key) else {"spec": {"taints": [*node.spec.taints, STEERING]}}


def _unsteering(node: Node) -> Json | None:
    others = [taint for taint in node.spec.taints if taint.key != STEERING.key]
    return {"spec": {"taints": others}} if node.has_taint(STEERING.key) else None


class Reliever:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        # By the names of a Node and a class: since when the Node is overloaded, and with what.
        self._overloads: dict[tuple[str, str], tuple[float, str]] = {}
        self._futile: set[tuple[str, str]] = set()
        self._moving_until = 0.0
        self.hosts: set[str] = set()
        """The hosts whose room is reserved for the pods that are being moved."""

    def observe(self, sample: UsageSample) -> bool:
        """Records which Nodes are overloaded, and returns whether a provisioning pass is due."""
        caches, now, before = self._manager.caches, monotonic(), self._overloads
        self._overloads, self._futile = {}, set()
        for node_class in caches.classes:
            for name, use in sample.nodes.items() if (rule := node_class.spec.relieve_above) else ():
                node, key = caches.nodes.get(name), (name, node_class.name)
                if rule and node and node.ready and (resource := overloaded(node, use, rule.thresholds)):
                    self._overloads[key] = before.get(key, (now,))[0], resource
        return bool(self._overloads or before)

    async def step(self, others: Sequence[Launch]) -> list[Launch]:
        """Returns the hosts to join. `others` are the launches for pending pods, which come first."""
        manager, now = self._manager, monotonic()
        if now < self._moving_until:
            return []
        self.hosts = set()
        for steered in manager.caches.nodes_by_taint[names.OVERLOADED]:
            with suppress(NotFound):
                await update(manager.kube, steered, _unsteering)
        if manager.caches.pause:
            return []
        taken = {launch.offer.host.name for launch in others if launch.wake}
        for key, (since, resource) in sorted(self._overloads.items(), key=lambda each: each[1]):
            node, node_class = manager.caches.nodes.get(key[0]), manager.caches.classes.get(key[1])
            rule = node_class and node_class.spec.relieve_above
            if (
                not (node and node_class and rule)
                or key in self._futile
                or now - since < seconds(rule.lasting)
            ):
                continue
            relief = await asyncio.to_thread(
                relieve, take_snapshot(manager), node, resource, node_class, taken
            )
            if relief is None:
                self._futile.add(key)
                message = f"its {resource} is overloaded, but no pod can move to a host of class {key[1]}"
                manager.events.warning(node, "NotRelieved", message)
                continue
            self.hosts = set(relief.plan.hints.values())
            if relief.ready:
                await self._move(node, resource, relief)
            return relief.plan.launches
        return []

    async def _move(self, node: Node, resource: str, relief: Relief) -> None:
        manager = self._manager
        for shunned in filter(None, (node, *map(manager.caches.nodes.get, relief.shunned))):
            await update(manager.kube, shunned, _steering)
        # Wait: a StatefulSet recreates a pod only once the old one has gone, and usage figures lag.
        grace = max(pod.spec.termination_grace_period_seconds for pod in relief.pods) + _TO_RETURN
        self._moving_until = monotonic() + max(min(grace, _LONGEST_MOVE), manager.settings.usage_window / 5)
        self._overloads = {key: value for key, value in self._overloads.items() if key[0] != node.name}
        for pod in relief.pods:
            with suppress(ApiError):  # such as a budget that the pod before has used up
                await evict(manager, pod, f"Node {node.name} is short of {resource}")
