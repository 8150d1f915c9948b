"""Removing hosts. Deleting an SSHHost is what drains it: its finalizer holds it until `leave` has run."""

import asyncio
import time
from collections.abc import Sequence

from kpssh.api import holds, karpenter, names
from kpssh.api.base import Json
from kpssh.api.errors import KpsshError
from kpssh.api.host import SSHHost
from kpssh.console.snapshot import Console
from kpssh.console.words import Say, counted
from kpssh.console.writes import manifest
from kpssh.fleet.decommission import is_kept_down
from kpssh.fleet.history.savings import saved_watts
from kpssh.fleet.kept_nodes import keep_or_delete
from kpssh.fleet.protection import protect, protectable
from kpssh.fleet.snapshots import HOST_WORK
from kpssh.kube.writes import remove_finalizer
from kpssh.planner.state.anchors import Anchors
from kpssh.provider.adoption.release import unmark


def _ended(host: SSHHost) -> str:
    return f"sshhost/{host.name} {'released' if host.spec.adoption else 'deleted'}"


class Removal:
    def __init__(self, console: Console, hosts: Sequence[str], say: Say, progress: Say) -> None:
        self._console, self._caches = console, console.manager.caches
        self._say, self._progress = say, progress
        if missing := [name for name in hosts if not self._caches.hosts.get(name)]:
            raise KpsshError(f"namespace {self._caches.namespace} has no SSHHost {', '.join(missing)}")
        self.hosts = [host for host in self._caches.hosts if host.name in hosts]

    def manifests(self) -> list[Json]:
        """Manifests with which the hosts can be registered again."""
        found = []
        for host in self.hosts:
            found.append(
                manifest(host.API_VERSION, host.KIND, host.name, host.namespace, spec=host.spec.dump())
            )
            found[-1]["metadata"] |= {"labels": host.labels} if host.labels else {}
        return found

    def _warn_of_data(self) -> None:
        caches = self._caches
        anchors = Anchors(caches.nodes, caches.volumes, caches.volume_claims, caches.replicas)
        for node in (
            node for host in self.hosts if not host.spec.adoption for node in caches.billed_nodes(host)
        ):
            if why := anchors.data_on(node):
                self._progress(
                    f"warning: Node {node.name} stays, because {why}; `kubectl delete node {node.name}` "
                    "removes it, and may delete that data"
                )

    def rehearse(self) -> None:
        self._warn_of_data()
        for host in self.hosts:
            nodes = self._caches.nodes_of(host)
            pods = [
                pod for node in nodes for pod in self._caches.pods_by_node[node.name] if pod.reschedulable
            ]
            evicting = f", evicting {counted(len(pods), 'pod')}" if nodes and not host.spec.adoption else ""
            self._say(_ended(host) + evicting)

    def _unattended(self, host: SSHHost, force: bool) -> str | None:
        """What to do if the deletion needs a process that is not running."""
        work, needed = "leave", {("reaper", host.segment)}
        if names.RELEASE in host.metadata.finalizers:
            needed = {(HOST_WORK, host.segment)}
            needed |= {("power", host.segment)} if host.holds.of(holds.POWER) and not force else set()
            advice = "start it with `kpssh run`, or use --force"
            is_served = needed <= self._console.running()
            return None if is_served else f"has to be released, and kpssh is not running; {advice}"
        if host.status.claim_ref:
            needed = {("provider", ""), (HOST_WORK, host.segment)}
        elif host.owed_switching and not force:
            work, needed = "be switched", {("power", host.segment)}
        if names.FINALIZER not in host.metadata.finalizers or needed <= self._console.running():
            return None
        other = ", or give that up with --force" if host.deleting else ""
        return f"has to {work} first, and kpssh is not running; start it with `kpssh run`{other}"

    async def run(self, force: bool, timeout: float) -> None:
        kube = self._console.manager.kube
        stuck = []
        for host in self.hosts:
            if timeout and (why := self._unattended(host, force)):
                if not (force and (host.deleting or host.spec.adoption)):
                    raise KpsshError(f"{host.name} {why}")
                stuck.append(host)
        self._warn_of_data()
        for host in self.hosts:
            if force:
                await kube.patch(
                    host, {"metadata": {"annotations": {names.ABANDON: "true"}}}, unchanged=False
                )
            await kube.delete(host)
            # A deletion alone would wait for the pool's budgets.
            for claim in filter(host.serves, self._caches.claims):
                await kube.delete(claim)
            if host.owed_switching and force:
                self._progress(f"warning: {host.name} was being switched, and its outlet stays as it is")
            elif names.RELEASE in host.metadata.finalizers and not force:
                continue
            elif saved_watts(host).asleep and not host.owed_switching:
                self._progress(f"warning: {host.name} is asleep, and its outlet stays off")
        if stuck:
            await self._abandon(stuck)
        if timeout:
            await self._follow(time.monotonic() + timeout)
        else:
            self._say(f"{counted(len(self.hosts), 'host')} marked for deletion")

    async def _abandon(self, hosts: Sequence[SSHHost]) -> None:
        """Removes the finalizers that kpssh would have, for a teardown that has removed kpssh first."""
        kube, caches = self._console.manager.kube, self._caches
        await caches.sync(*protectable(caches))
        for host in hosts:
            if adopted := caches.adopted_node(host):
                await unmark(self._console.manager, adopted)
            for node in () if host.spec.adoption else caches.nodes_of(host):
                await keep_or_delete(self._console.manager, node, host)
            for claim in filter(host.serves, caches.claims):
                await remove_finalizer(kube, claim, names.TERMINATION)
            await remove_finalizer(kube, host, names.FINALIZER)
            await remove_finalizer(kube, await kube.fresh(host) or host, names.RELEASE)
            if not host.spec.adoption:
                self._progress(
                    f"warning: {host.name} has not left; disable its kubelet, or it joins again at boot"
                )
        gone = {host.uid for host in hosts}
        others = [host for host in caches.hosts if host.uid not in gone]
        await protect(kube, caches, others)
        used = {each.class_name for each in caches.claims if not any(host.serves(each) for host in hosts)}
        for node_class in caches.classes:
            if node_class.name not in used:
                await remove_finalizer(kube, node_class, names.FINALIZER)

    async def _follow(self, deadline: float) -> None:
        waiting = {host.uid: host.name for host in self.hosts}
        ends = {host.uid: _ended(host) for host in self.hosts}
        said: dict[str, str] = {}
        while waiting:
            await asyncio.sleep(0.1)
            for uid, name in list(waiting.items()):
                if (host := self._caches.hosts.get(name)) is None or host.uid != uid:
                    del waiting[uid]
                    self._say(ends[uid])
                elif (step := self._step(host)) != said.get(name):
                    self._progress(f"{name}: {step}")
                    said[name] = step
            if waiting and time.monotonic() > deadline:
                steps = "\n".join(f"{name}: {said[name]}" for name in waiting.values())
                raise KpsshError(f"not removed yet, and the deletion stands:\n{steps}")

    def _release_step(self, host: SSHHost) -> str:
        if is_kept_down(host):
            return f"someone has parked it; `kpssh host unpark {host.name}` lets it wake"
        if host.holds.of(holds.POWER) and (power := host.status.power):
            return f"waking it (power is {power.state})"
        node = self._caches.adopted_node(host)
        return "waiting for its kubelet; --force gives that up" if node and node.dormant else "releasing it"

    def _step(self, host: SSHHost) -> str:
        if why := self._unattended(host, force=names.ABANDON in host.annotations):
            return why
        if names.RELEASE in host.metadata.finalizers:
            return self._release_step(host)
        if claim := self._caches.claims.get(host.status.claim_ref.name if host.status.claim_ref else None):
            drained = claim.status.condition(karpenter.DRAINED)
            if drained and drained.status == "True":
                return "drained; leaving the cluster"
            return f"draining: {drained.message}" if drained and drained.message else "draining"
        if host.owed_switching and (power := host.status.power):
            return f"power is {power.state}: {power.message}. To leave its outlet as it is, use --force"
        failure = host.status.membership and (
            host.status.membership.leave_error or host.status.last_probe_error
        )
        if failure and names.ABANDON not in host.annotations:
            return f"`leave` cannot run: {failure}. If the host is gone for good, use --force"
        return "leaving the cluster"
