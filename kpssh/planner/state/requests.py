"""What a pod takes from a node, counted as kube-scheduler counts it."""

from collections.abc import Iterable, Mapping

from kpssh.api.pod import Container, ContainerStatus, Pod, PodSpec, Resources
from kpssh.api.values.quantity import Amounts, amounts
from kpssh.api.workloads import RuntimeClass

# Protocol, port and address. An empty address is every address.
HostPort = tuple[str, int, str]


def add(total: Amounts, more: Iterable[tuple[str, int]]) -> None:
    for resource, value in more:
        total[resource] = total.get(resource, 0) + value


def _raise_to(total: Amounts, floor: Mapping[str, int]) -> None:
    for resource, value in floor.items():
        total[resource] = max(total.get(resource, 0), value)


def is_pod_level(resource: str) -> bool:
    """Whether a pod's own `spec.resources` can set the resource."""
    return resource in ("cpu", "memory") or resource.startswith("hugepages-")


def _container_requests(container: Container, status: ContainerStatus | None, infeasible: bool) -> Amounts:
    """A container being resized holds the largest of its desired, actual and allocated requests."""
    asked = container.resources.requests
    if (
        status is None
        or status.resources is None
        or asked == status.resources.requests == status.allocated_resources
    ):
        return amounts(asked)
    held = {} if infeasible else amounts(asked)
    _raise_to(held, amounts(status.resources.requests))
    _raise_to(held, amounts(status.allocated_resources or {}))
    return held


def pod_requests(pod: Pod) -> Amounts:
    """Includes the pod's own slot, `pods: 1`."""
    spec, status = pod.spec, pod.status
    if len(spec.containers) == 1 and not (
        spec.init_containers or spec.resources or spec.overhead or status.container_statuses
    ):
        return _with_slot(amounts(spec.containers[0].resources.requests))
    statuses = {each.name: each for each in status.container_statuses + status.init_container_statuses}
    resize = status.condition("PodResizePending") if statuses else None
    infeasible = resize is not None and resize.reason == "Infeasible"

    total: Amounts = {}
    peak: Amounts = {}
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            add(total, _container_requests(container, statuses.get(container.name), infeasible).items())
        else:
            beside_sidecars = dict(total)
            add(beside_sidecars, amounts(container.resources.requests).items())
            _raise_to(peak, beside_sidecars)
    for container in spec.containers:
        add(total, _container_requests(container, statuses.get(container.name), infeasible).items())
    _raise_to(total, peak)

    if spec.resources:
        total.update(
            {key: value for key, value in amounts(spec.resources.requests).items() if is_pod_level(key)}
        )
    if spec.overhead:
        add(total, amounts(spec.overhead).items())
    return _with_slot(total)


def _with_slot(total: Amounts) -> Amounts:
    if 0 in total.values():
        total = {resource: value for resource, value in total.items() if value}
    total["pods"] = 1
    return total


def host_ports(spec: PodSpec) -> tuple[HostPort, ...]:
    """An ordinary init container has ended by the time the pod runs, so its ports do not count."""
    sidecars = [container for container in spec.init_containers if container.restart_policy == "Always"]
    ports = [
        (port.protocol or "TCP", port.host_port, "" if port.host_ip == "0.0.0.0" else port.host_ip)
        for container in (*sidecars, *spec.containers)
        for port in container.ports
        if port.host_port > 0
    ]
    return tuple(ports)


def ports_clash(one: HostPort, other: HostPort) -> bool:
    return one[:2] == other[:2] and (one[2] == other[2] or not one[2] or not other[2])


def _container_defaults(container: Container, host_network: bool) -> Container:
    resources = container.resources
    ports = container.ports
    if host_network:
        ports = tuple(port.but(host_port=port.host_port or port.container_port) for port in ports)
    return container.but(resources=resources.but(requests=resources.limits | resources.requests), ports=ports)


def _with_runtime(spec: PodSpec, runtime: RuntimeClass) -> PodSpec:
    wishes = runtime.scheduling
    return spec.but(
        overhead=spec.overhead or runtime.overhead.pod_fixed,
        node_selector=wishes.node_selector | spec.node_selector,
        tolerations=tuple(dict.fromkeys(spec.tolerations + wishes.tolerations)),
    )


def as_admitted(spec: PodSpec, runtimes: Iterable[RuntimeClass]) -> PodSpec:
    """As the API server would: limits fill missing requests, `hostNetwork` ports are host ports, and a
    RuntimeClass adds its overhead and its rules."""
    if runtime := next((each for each in runtimes if each.name == spec.runtime_class_name), None):
        spec = _with_runtime(spec, runtime)
    containers = tuple(_container_defaults(each, spec.host_network) for each in spec.containers)
    init = tuple(_container_defaults(each, spec.host_network) for each in spec.init_containers)
    resources: Resources | None = spec.resources
    if resources:
        # A pod-level limit becomes the request only where no container asks for the resource.
        asked = {key for each in containers + init for key in each.resources.requests} & {"cpu", "memory"}
        limits = {key: value for key, value in resources.limits.items() if key not in asked}
        resources = resources.but(requests=limits | resources.requests)
    return spec.but(containers=containers, init_containers=init, resources=resources)
