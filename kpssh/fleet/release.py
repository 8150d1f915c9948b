"""What the Helm chart's hooks run: `python -m kpssh.fleet.release prepare|rollback|retire PLAN`.

Helm cannot create a CRD only where it is missing, nor render an object whose CRD a hook has yet to
create. So on a cluster with no Karpenter `prepare` creates the CRDs and then *seeds* the NodePools,
marked as the release's own, and the next upgrade adopts them. A `rollback` to that first revision
seeds them again.

Helm also deletes the processes before the fleet, and their rights along with them. So `retire` drains
the fleet while they still run, and sees them stop.

A deleted SSHHost lingers until its pool's budgets let it leave, and Kubernetes cannot undo a deletion. If the
values list such a host again, `prepare` and `rollback` replace it with a copy that is not being deleted.
"""

import asyncio
import sys
from contextlib import suppress

from kpssh.api import names
from kpssh.api.base import Json, Model
from kpssh.api.core import ConfigMap, Lease, Secret
from kpssh.api.errors import KpsshError
from kpssh.api.host import SSHHost
from kpssh.api.karpenter import NodePool
from kpssh.api.pod import Pod
from kpssh.api.values.duration import Duration, seconds
from kpssh.fleet import decommission
from kpssh.fleet.runtime.settings import Settings
from kpssh.kube.client import Kube, connect, path, path_of
from kpssh.kube.definitions import install_crds
from kpssh.kube.errors import NotFound
from kpssh.kube.writes import add_finalizer, update_status

SEEDED_BY = f"{names.GROUP}/seeded-by"
_RELEASE_NAME = "meta.helm.sh/release-name"
_STOP_SECONDS = 45


class ReleasePlan(Model):
    release: str
    crds: bool = False
    karpenter_crds: bool = False
    pools: tuple[Json, ...] | None = None
    """All pools in the chart's values, or None if none is seeded. Pools to seed are labelled `SEEDED_BY`."""
    hosts: tuple[str, ...] = ()
    deployments: tuple[str, ...] = ()
    pod_selector: str = ""
    wake: bool = True
    timeout: Duration = "4m"


async def prepare(kube: Kube, namespace: str, plan: ReleasePlan) -> None:
    if plan.crds:
        for name, outcome in (await install_crds(kube, plan.karpenter_crds)).items():
            print(name, outcome)
    if plan.pools is not None:
        await _settle_pools(kube, plan.release, plan.pools)
    with suppress(NotFound):
        for host in await kube.list(SSHHost, namespace) if plan.hosts else ():
            if host.deleting and host.name in plan.hosts:
                await _make_anew(kube, host)


async def _make_anew(kube: Kube, host: SSHHost) -> None:
    """If this is cut short, Helm creates the host, and the provider rebuilds its status."""
    old = await kube.request("GET", path_of(host))
    meta = {key: old["metadata"].get(key, {}) for key in ("name", "namespace", "labels", "annotations")}
    await kube.patch(host, {"metadata": {"finalizers": None}}, unchanged=False)
    await _apply(kube, path_of(host), {**old, "metadata": meta, "status": None})
    if new := await kube.get(SSHHost, host.name, host.namespace):
        await update_status(kube, await add_finalizer(kube, new, names.FINALIZER), lambda _: host.status)
    print(f"SSHHost {host.name} is no longer being deleted")


async def _apply(kube: Kube, url: str, manifest: Json) -> None:
    # Apply as `helm`, so that Helm's later changes do not conflict.
    params = {"fieldManager": "helm", "force": "true", "fieldValidation": "Strict"}
    body = {key: value for key, value in manifest.items() if value is not None}
    await kube.request("PATCH", url, body, params, "application/apply-patch+yaml")


async def _require_uninstall(kube: Kube, namespace: str, release: str) -> None:
    """Helm records an uninstall before it runs the hook. A Job that was applied by hand finds none."""
    params = {"labelSelector": f"owner=helm,name={release},status=uninstalling", "limit": "1"}
    for model in (Secret, ConfigMap):
        if (await kube.request("GET", path(model, namespace), params=params))["items"]:
            return
    raise KpsshError(
        f"nothing was changed, because Helm is not uninstalling release {release}. If Helm keeps its records "
        "outside the cluster, run `kpssh drain` and then `helm uninstall --no-hooks`"
    )


async def retire(kube: Kube, namespace: str, plan: ReleasePlan) -> None:
    await _require_uninstall(kube, namespace, plan.release)
    hosts = await decommission.drain(
        kube, namespace, seconds(plan.timeout), plan.wake, print, may_be_mistyped=False
    )
    print("hosts:", decommission.summary(hosts))
    await _stop(kube, namespace, plan)
    # Hosts that outlive the release must not stay parked for the next one.
    await decommission.undo(kube, namespace)
    for lease in await kube.list(Lease, namespace, labels=names.ROLE):
        await kube.delete(lease)
    if plan.pools is not None:
        await _settle_pools(kube, plan.release, ())


async def _settle_pools(kube: Kube, release: str, pools: tuple[Json, ...]) -> None:
    """Does for seeded pools what Helm does for the others: updates them, and deletes those dropped."""
    seeded = {pool.name: pool for pool in await kube.list(NodePool, labels=f"{SEEDED_BY}={release}")}
    for pool in pools:
        name = pool["metadata"]["name"]
        if not seeded.pop(name, None):
            if SEEDED_BY not in pool["metadata"]["labels"]:
                continue
            found = await kube.get(NodePool, name)
            if found and found.annotations.get(_RELEASE_NAME) != release:
                raise KpsshError(
                    f"NodePool {name} exists, and is not this release's; rename it in fleet.pools"
                )
        await _apply(kube, path(NodePool, name=name), pool)
        print(f"NodePool {name} applied")
    for dropped in seeded.values():
        await kube.delete(dropped)
        print(f"NodePool {dropped.name} deleted")


async def _stop(kube: Kube, namespace: str, plan: ReleasePlan) -> None:
    for name in plan.deployments:
        url = f"/apis/apps/v1/namespaces/{namespace}/deployments/{name}/scale"
        with suppress(NotFound):
            await kube.request("PATCH", url, {"spec": {"replicas": 0}}, None, "application/merge-patch+json")
    # Give up after a while: a pod on a dead node never goes away, but it does no harm either.
    with suppress(TimeoutError):
        async with asyncio.timeout(_STOP_SECONDS):
            while await kube.list(Pod, namespace, labels=plan.pod_selector, fields="status.phase=Running"):
                await asyncio.sleep(0.25)


async def _main(step: str, plan: str) -> None:
    settings = Settings.load()
    async with connect(settings.kubeconfig, agent=step) as kube:
        work = {"prepare": prepare, "rollback": prepare, "retire": retire}[step]
        await work(kube, settings.pool_namespace, ReleasePlan.model_validate_json(plan))


if __name__ == "__main__":
    try:
        asyncio.run(_main(*sys.argv[1:]))
    except KpsshError as error:
        sys.exit(f"error: {error}")
