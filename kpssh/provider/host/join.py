"""Runs `install` and `join` on a host that a claim has won.

Every check that can fail without touching the host comes first. After that `membership` is set, so
any process that finds the host half-joined knows that it must run `leave`.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace

from kpssh.api import attribution, names
from kpssh.api.core import Lease
from kpssh.api.host import HostState, HostStatus, Membership, SSHHost
from kpssh.api.karpenter import NodeClaim
from kpssh.api.nodeclass import NodeClassStatus, SSHNodeClass
from kpssh.api.profile import PhaseName, SSHJoinProfile
from kpssh.api.values.backoff import UNFIT, back_off
from kpssh.api.values.duration import utcnow
from kpssh.api.values.quantity import amounts
from kpssh.fleet.access import Access
from kpssh.fleet.cordon import reopening
from kpssh.fleet.phases import PhaseRunner, addresses, ready_phase, while_in
from kpssh.fleet.runtime.manager import Manager
from kpssh.fleet.tokens import create_token, new_token, revoke_token
from kpssh.kube.errors import ApiError, NotFound
from kpssh.kube.writes import add_finalizer, update, update_status
from kpssh.profiles.environment import Inputs, ProfileError
from kpssh.provider.host.cluster_info import class_inputs, record_ca
from kpssh.provider.nodeclaim.launch import restamp
from kpssh.provider.nodeclaim.retire import after_failure, retire
from kpssh.ssh import Facts, Refused, ScriptFailed, SSHError

_KUBELET_RETURNS_SECONDS = 30


@dataclass(frozen=True)
class _Recipe:
    node_class: SSHNodeClass
    profile: SSHJoinProfile
    inputs: Inputs


class Join:
    def __init__(self, manager: Manager, access: Access, host: SSHHost, claim: NodeClaim) -> None:
        self._manager = manager
        self._claim = claim
        self._runner = PhaseRunner(manager.kube, access, host)
        # An existing membership means that the last leader died in the middle of this join.
        self._resumed = host.status.membership is not None
        self._touched = self._resumed

    async def run(self) -> None:
        try:
            recipe = await self._recipe()
        except ProfileError as error:
            return await self._fail_class(error)
        try:
            await self._join(recipe)
        except (SSHError, ProfileError) as error:
            await self._fail_host(error)
        finally:
            self._runner.access.connections.forget(self._runner.host.name)
        return None

    async def _recipe(self) -> _Recipe:
        caches, claim, host = self._manager.caches, self._claim, self._runner.host
        if (node_class := caches.classes.get(claim.class_name)) is None:
            raise ProfileError(f"SSHNodeClass {claim.class_name} does not exist", "NodeClassNotFound")
        spec = node_class.spec
        if (profile := caches.profiles.get(spec.join_profile_ref.name)) is None:
            message = f"SSHJoinProfile {spec.join_profile_ref.name} does not exist"
            raise ProfileError(message, "ProfileNotFound")
        if host.adopted:
            inputs = replace(addresses(host), node_name=host.name, vars=spec.vars)
            return _Recipe(node_class, profile, inputs)
        given = await class_inputs(self._manager, node_class, host)
        node_class = await record_ca(self._manager, node_class, given.cluster_ca)
        claim = self._claim = await restamp(self._manager, claim, host, node_class, profile)
        kept = caches.kept_by_host.first(host.key)
        static = spec.provider_id_source == "Static"
        # Karpenter stalls on a Node that has the pool label but no providerID, so registration adds it.
        labels = {key: value for key, value in claim.labels.items() if key != names.NODE_POOL}
        inputs = replace(
            given,
            node_name=kept.name if kept else host.name if spec.node_naming == "Host" else claim.name,
            provider_id=host.static_provider_id if static else "",
            labels=claim.labels if static else labels,
            taints=(*claim.spec.taints, *claim.spec.startup_taints),
            allocatable=amounts(claim.status.allocatable),
        )
        return _Recipe(node_class, profile, inputs)

    async def _join(self, recipe: _Recipe) -> None:
        runner, profile, inputs = self._runner, recipe.profile, recipe.inputs
        install = profile.script("install") and not profile.is_installed(runner.host, recipe.node_class)
        # Check `leave` too: a host that could not be made to leave must not join.
        phases: tuple[PhaseName, ...] = ("install", "join", "leave") if install else ("join", "leave")
        for phase in phases:
            ready_phase(runner.host, profile, phase, inputs)
        facts = await self._look(inputs.node_name)
        runner.host = runner.check(await add_finalizer(self._manager.kube, runner.host, names.FINALIZER))

        membership = runner.host.status.membership or Membership(
            profile=profile.name,
            node_name=inputs.node_name,
            node_pool=self._claim.pool_name,
            since=utcnow(),
            boot_id=facts.boot_id,
            servers=tuple(filter(None, [inputs.cluster_endpoint])),
            provider_id=inputs.provider_id or None,
            address=inputs.node_address,
        )
        if install:
            await self._phase(recipe, "install", membership, installed_profile=None, installed_vars=None)
            await self._confirm_machine()
        installed = {"installed_profile": profile.release, "installed_vars": recipe.node_class.vars_digest}

        runner.host = runner.check(await revoke_token(self._manager.kube, runner.host))
        if not runner.host.adopted:
            token_id, secret = new_token()
            await runner.record(bootstrap_token_id=token_id, **installed)
            await self._mint(token_id, secret)
            recipe = replace(recipe, inputs=replace(inputs, bootstrap_token=f"{token_id}.{secret}"))
        for kept in self._manager.caches.kept_by_host[runner.host.key]:
            with suppress(NotFound):
                await update(self._manager.kube, kept, reopening, "status")
        await self._phase(recipe, "join", membership, **installed)
        await self._finish(recipe.node_class)

    async def _look(self, node_name: str) -> Facts:
        """Checks again that the host is clean, since its last probe may be half a minute old."""
        host, caches = self._runner.host, self._manager.caches
        seen = await self._runner.access.observe(host)
        facts, verdict = seen.require_facts(), caches.judge(host, seen)
        if fault := verdict.conflict or verdict.foreign:
            raise fault
        if self._resumed or host.adopted:
            return facts
        for node in filter(None, (*caches.nodes_of(host), caches.nodes.get(node_name))):
            # Registration would mistake an old Node for this claim's, or the kubelet would take it over.
            current = await self._manager.kube.fresh(node)
            if current and not (current.dormant and attribution.keeper(current) == host.key):
                raise SSHError(f"Node {node.name} is in the way; delete it, unless it is a zombie of kpssh's")
        return facts

    async def _confirm_machine(self) -> None:
        """Checks the host's identity again: during a long install, its address may go to another machine."""
        host = self._runner.host
        seen = await self._runner.access.observe(host)
        seen.require_facts()
        if conflict := self._manager.caches.judge(host, seen).conflict:
            raise conflict

    async def _mint(self, token_id: str, secret: str) -> None:
        try:
            await create_token(self._manager.kube, token_id, secret, self._runner.host, self._claim)
        except ApiError as error:
            if not 400 <= error.status < 429:
                raise
            # No Secret was made, and whatever refused it might refuse its deletion too.
            await self._runner.record(bootstrap_token_id=None)
            raise ProfileError(f"cannot create a bootstrap token: {error}", "TokenRefused") from None

    async def _phase(
        self, recipe: _Recipe, phase: PhaseName, membership: Membership, **fields: object
    ) -> None:
        def intent(host: SSHHost) -> HostStatus:
            status = while_in(HostState.CLAIMED)(host)
            return status.but(membership=status.membership or membership, **fields)

        try:
            await self._runner.run(recipe.profile, phase, intent, recipe.inputs)
        except SSHError as error:
            self._touched |= error.started
            raise
        self._touched = True

    async def _finish(self, node_class: SSHNodeClass) -> None:
        runner = self._runner
        if self._resumed and not runner.host.adopted:
            await self._await_kubelet()
        # nodeadm finds the API server for itself, perhaps under another name than ours.
        seen = await runner.access.observe(runner.host)
        trusted = seen.facts and not self._manager.caches.judge(runner.host, seen).conflict
        server = seen.require_facts().kubelet_server if trusted else None
        await runner.write(lambda host: joined(host, server))
        if node_class.status.backoff:
            await update_status(self._manager.kube, node_class, lambda now: now.status.but(backoff=None))

    async def _await_kubelet(self) -> None:
        """The Node may be the first attempt's, so keep the token until the new kubelet renews its Lease."""
        for node in self._manager.caches.nodes_of(self._runner.host):
            with suppress(TimeoutError):
                async with asyncio.timeout(_KUBELET_RETURNS_SECONDS):
                    before = await self._manager.kube.get(Lease, node.name, "kube-node-lease")
                    while await self._manager.kube.get(Lease, node.name, "kube-node-lease") == before:
                        await asyncio.sleep(0.5)

    async def _fail_class(self, error: ProfileError) -> None:
        """Backs off the class and releases the host unchanged, since any host would fail in the same way."""
        if node_class := self._manager.caches.classes.get(self._claim.class_name):
            self._manager.events.warning(node_class, error.reason, str(error))

            def paused(current: SSHNodeClass) -> NodeClassStatus | None:
                last, generation = current.status.backoff, current.metadata.generation
                if last and last.lasts(utcnow(), generation):
                    return None
                backoff = back_off(last, error.reason, str(error), utcnow(), generation)
                return current.status.but(backoff=backoff)

            with suppress(NotFound):
                await update_status(self._manager.kube, node_class, paused)
        self._manager.events.warning(self._claim, "CreateFailed", str(error))
        await retire(self._manager, self._claim, "nodeclass_not_ready")

    async def _fail_host(self, error: SSHError | ProfileError) -> None:
        # If the host refuses one class's script, back it off for that class only: it may be healthy.
        scope = self._claim.class_name if isinstance(error, ProfileError | Refused) else None

        reason, message = error.reason if scope else "JoinFailed", str(error)
        if isinstance(error, ScriptFailed) and error.is_unfit:
            reason = UNFIT
            message += f"; mend that, and then run `kpssh host warm {self._runner.host.name}`"

        def failed(host: SSHHost) -> HostStatus:
            status = after_failure(host, reason, message, scope)
            return status if self._touched else status.but(membership=None)

        host = await self._runner.write(failed)
        for subject in (self._claim, host):
            self._manager.events.warning(subject, "CreateFailed" if scope else "JoinFailed", message)
        await retire(self._manager, self._claim, "join_failed")


def joined(host: SSHHost, server: str | None = None) -> HostStatus:
    membership = attribution.membership_of(host)
    servers = tuple(dict.fromkeys(filter(None, (*membership.servers, server))))
    return host.status.but(membership=membership.but(joined_at=utcnow(), servers=servers))
