"""`kpssh host adopt`. Every Node and machine is checked before anything is written."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from kpssh.api import holds, names
from kpssh.api.adoption import EKS_HYBRID, is_control_plane, on_node, why_not_a_worker, why_not_adoptable
from kpssh.api.base import Json
from kpssh.api.core import Node, Secret
from kpssh.api.errors import KpsshError
from kpssh.api.host import SSHHost
from kpssh.console.assess import read_cluster
from kpssh.console.enrol import Enrolment
from kpssh.console.entry import KEY_SECRET, Draft, Entry, drafts, refuse
from kpssh.console.outlook import outlook
from kpssh.console.setup import Wishes, initialize, key_manifest
from kpssh.console.words import Say, natural
from kpssh.console.writes import patched
from kpssh.fleet.runtime.manager import Manager
from kpssh.planner.assessment import assess
from kpssh.planner.state.own_pods import homeless_pod, no_home
from kpssh.planner.state.snapshot import Snapshot
from kpssh.planner.state.taints import taints_once_woken
from kpssh.provider.adoption.claiming import pool_of
from kpssh.ssh.keys import new_private_key

_HYBRID = "hybrid"
_SET_BY_OTHERS = (
    "kubernetes.io/",
    "beta.kubernetes.io/",
    "eks.amazonaws.com/",
    "karpenter.sh/",
    f"{names.GROUP}/",
)


@dataclass(frozen=True)
class Request:
    nodes: Sequence[str]
    selector: str | None
    """With neither nodes nor a selector, every worker."""
    values: Mapping[str, str]
    """The fields that all the hosts share, as `host add` takes them."""
    outlets: Sequence[str]
    copy_key: bool
    dry_run: bool


class Adopter:
    def __init__(self, manager: Manager, request: Request, say: Say, progress: Say) -> None:
        self._manager, self._caches, self._request = manager, manager.caches, request
        self._say, self._progress = say, progress

    async def run(self) -> tuple[list[Json], list[str]]:
        """Returns the manifests, and what will happen next."""
        caches, request = self._caches, self._request
        caches.may_lack_crds = True
        await caches.sync(caches.hosts, caches.classes, caches.pools, caches.secrets, caches.leases)
        snapshot, _ = await read_cluster(self._manager.kube)
        nodes = await self._chosen(snapshot)
        refuse(self._faults(nodes, snapshot))
        entries = [
            self._entry(node, outlet) for node, outlet in zip(nodes, self._outlets(nodes), strict=True)
        ]
        found = [
            self._adopting(each, node)
            for each, node in zip(drafts(entries, caches.namespace), nodes, strict=True)
        ]

        new_key = self._lend_key()
        enrolment = Enrolment(self._manager, self._say, self._progress)
        try:
            hosts = await enrolment.check(
                found, probe=True, copy_key=request.copy_key, dry_run=request.dry_run
            )
            manifests = await self._set_up(hosts, nodes, new_key)
        except (KpsshError, asyncio.CancelledError):
            await enrolment.take_keys_back()
            raise
        manifests += await enrolment.write(dry_run=request.dry_run)
        assessed = {each.node.name: each for each in await asyncio.to_thread(assess, snapshot)}
        return manifests, await outlook(self._manager, [(host, assessed[host.name]) for host in hosts])

    async def _chosen(self, snapshot: Snapshot) -> list[Node]:
        request, by_name = self._request, {node.name: node for node in snapshot.nodes}
        if request.nodes:
            refuse([f"{name}: there is no such Node" for name in request.nodes if name not in by_name])
            return [by_name[name] for name in dict.fromkeys(request.nodes)]
        nodes, static = [], list(filter(is_control_plane, snapshot.pods))
        for node in await self._manager.kube.list(Node, labels=request.selector or ""):
            joined = names.MANAGED in node.labels and not node.adopted_as
            why = why_not_a_worker(node, on_node(static, node)) or (joined and "kpssh has joined it")
            if why and request.selector is None:
                self._progress(f"{node.name}: left out, because {why}")
            elif node.name in by_name:
                nodes.append(by_name[node.name])
        if not nodes:
            raise KpsshError(
                f"no Node matches {request.selector}" if request.selector else "there is no worker"
            )
        return sorted(nodes, key=lambda node: natural(node.name))

    def _faults(self, nodes: Sequence[Node], snapshot: Snapshot) -> list[str]:
        faults, static = [], list(filter(is_control_plane, snapshot.pods))
        for node in nodes:
            host = self._caches.hosts.get(node.name)
            if why := why_not_adoptable(node, f"{self._caches.namespace}/{node.name}", on_node(static, node)):
                faults.append(f"{node.name}: it cannot be adopted, because {why}")
            elif host and not host.spec.adoption:
                faults.append(
                    f"{node.name}: an ordinary host has that name; `kpssh host rm {node.name}` removes it"
                )
            elif not (host or "address" in self._request.values or _address(node)):
                faults.append(f"{node.name}: its Node reports no address; give one with --address")
        declared = {host.name for host in self._caches.hosts if host.spec.adoption and not host.released}
        if pod := homeless_pod(snapshot.pods, snapshot.nodes, declared | {node.name for node in nodes}):
            faults.append(no_home(pod))
        if len(nodes) > 1 and "address" in self._request.values:
            faults.append("--address is for one Node")
        return faults

    def _outlets(self, nodes: Sequence[Node]) -> Sequence[str]:
        outlets = self._request.outlets or [""] * len(nodes)
        if len(outlets) != len(nodes):
            listed = ", ".join(node.name for node in nodes)
            raise KpsshError(f"--outlet lists {len(outlets)}; give one for each of these, in order: {listed}")
        return outlets

    def _entry(self, node: Node, outlet: str) -> Entry:
        known = self._caches.hosts.get(node.name)
        own = {
            "name": node.name,
            "address": known.spec.address if known else _address(node),
            "outlet": outlet,
        }
        values = {key: value for key, value in (own | dict(self._request.values)).items() if value}
        return Entry(node.name, values, amends=True)

    def _adopting(self, draft: Draft, node: Node) -> Draft:
        changes: Json = {"spec": _as_hybrid(node) if _is_hybrid(node) else {"adoption": names.KEEP_NODE}}
        manifest = patched(draft.manifest, changes)
        assert isinstance(manifest, dict)
        known = self._caches.hosts.get(node.name)
        if known and (lifted := holds.lifting(holds.RELEASE, known.annotations)):
            manifest["metadata"]["annotations"] = lifted
        return replace(draft, manifest=manifest)

    def _lend_key(self) -> bytes | None:
        """Makes the pool's key if there is none. It is only in the cache until every check has passed."""
        secrets = self._caches.secrets
        if secrets.get(KEY_SECRET) or self._request.values.get("secret", KEY_SECRET) != KEY_SECRET:
            return None
        key = new_private_key()
        secret = Secret.model_validate(key_manifest(self._caches.namespace, key, None))
        secrets.put(secret.key, secret.but(metadata=secret.metadata.but(resource_version="0")))
        return key

    async def _set_up(self, hosts: Sequence[SSHHost], nodes: Sequence[Node], key: bytes | None) -> list[Json]:
        """Makes what `init` would, for each kind of worker. It makes no pool for workers that have one."""
        manifests: list[Json] = []
        for adoption in sorted({host.spec.adoption or "" for host in hosts}):
            kind = [
                (host, node)
                for host, node in zip(hosts, nodes, strict=True)
                if host.spec.adoption == adoption
            ]
            pools = [pool_of(self._caches, host) for host, _ in kind]
            wishes = Wishes(self._caches.namespace, taint=False, private_key=key, adopting=True)
            if adoption == names.KEEP_NODE:
                wishes = replace(wishes, name=names.EXISTING, profile=names.EXISTING)
            else:
                region, cluster, _ = kind[0][1].spec.provider_id.split("/")[-3:]
                variables = {"region": region, "clusterName": cluster}
                wishes = replace(wishes, name=_HYBRID, profile=names.NODEADM, variables=variables)
            wishes = replace(wishes, has_pool=all(pools))
            made, _ = await initialize(self._manager.kube, wishes, self._request.dry_run, self._say)
            manifests += [each for each in made if each not in manifests]
        return manifests


def _address(node: Node) -> str:
    order = ("InternalIP", "ExternalIP", "InternalDNS", "Hostname")
    return next((each.address for kind in order for each in node.status.addresses if each.type == kind), "")


def _is_hybrid(node: Node) -> bool:
    return node.spec.provider_id.startswith(EKS_HYBRID)


def _as_hybrid(node: Node) -> Json:
    """Its Node will be deleted, so the spec takes over the labels and taints that the user gave it."""
    labels = {key: value for key, value in node.labels.items() if not key.startswith(_SET_BY_OTHERS)}
    taints = [
        each.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude={"time_added"})
        for each in taints_once_woken(node)
        if not each.key.startswith("node.kubernetes.io/")
    ]
    return {"adoption": names.DELETE_NODE, "nodeLabels": labels, "nodeTaints": taints}
