"""`kpssh why` for someone who can read only their own namespace. It repeats the pod's last event."""

from kpssh.api.errors import KpsshError
from kpssh.api.pod import Pod
from kpssh.console.view import why_not_asked
from kpssh.console.why import Answer
from kpssh.fleet.runtime.settings import Settings
from kpssh.kube.client import connect
from kpssh.kube.kubeconfig import read_context

_PARTIAL = (
    "you may not read the fleet, so this is only what kpssh has told the pod; kpssh-viewer shows each host"
)


async def why_own_pod(settings: Settings, name: str, namespace: str | None) -> Answer:
    async with connect(settings.kubeconfig, settings.kube_context) as kube:
        named, _, name = name.rpartition("/")
        namespace = (
            named
            or namespace
            or read_context(settings.kubeconfig, settings.kube_context).namespace
            or "default"
        )
        if (pod := await kube.get(Pod, name, namespace)) is None:
            raise KpsshError(f"namespace {namespace} has no pod {name}; name another with -n")
        selector = f"involvedObject.uid={pod.uid},source=kpssh-provider"
        url = f"/api/v1/namespaces/{pod.namespace}/events"
        events = (await kube.request("GET", url, params={"fieldSelector": selector}))["items"]
    # An event's name ends in the nanosecond at which it was made.
    last = max(events, key=lambda each: (each["lastTimestamp"], each["metadata"]["name"]), default=None)
    details = [(last["reason"], f"{last['message']} (at {last['lastTimestamp']})")] if last else []
    if pod.spec.node_name:
        summary = f"has its place, on Node {pod.spec.node_name}"
    elif not pod.provisionable:
        summary = why_not_asked(pod)
    else:
        summary = "is pending" if last else "is pending, and kpssh has said nothing of it lately"
    return Answer(f"pod {pod.key}", summary, details, warnings=[_PARTIAL])
