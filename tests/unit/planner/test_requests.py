import pytest

from kpssh.planner.state.requests import as_admitted, host_ports, pod_requests
from tests.support import builders as b


def container(cpu, name="c", **rest):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}, **rest}


def sidecar(cpu):
    return container(cpu, restartPolicy="Always")


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"containers": [container("1"), container("0.5")]}, 1500),
        ({"containers": [container("1")], "initContainers": [container("3"), container("2")]}, 3000),
        ({"containers": [container("1")], "initContainers": [sidecar("1"), container("1.5")]}, 2500),
        ({"containers": [container("1")], "initContainers": [container("1.5"), sidecar("1")]}, 2000),
        ({"containers": [container("1")], "overhead": {"cpu": "250m"}}, 1250),
        (
            {"containers": [container("1")], "resources": {"requests": {"cpu": 3}}, "overhead": {"cpu": 1}},
            4000,
        ),
        ({"containers": [container("1e-1"), container("100u")]}, 101),
    ],
)
def test_requests_add_up_as_in_kubernetes(spec, millicores):
    assert pod_requests(b.pod(**spec)) == {"cpu": millicores, "pods": 1}


def test_pod_level_requests_leave_other_resources_to_the_containers():
    pod = b.pod(cpu=1, memory="1Ki", extra={"example.com/gpu": 1}, resources={"requests": {"memory": "2Ki"}})

    assert pod_requests(pod) == {"cpu": 1000, "memory": 2048, "example.com/gpu": 1, "pods": 1}


@pytest.mark.parametrize(
    ("asked", "reason", "millicores"), [(1, "", 2000), (8, "Deferred", 8000), (8, "Infeasible", 2000)]
)
def test_a_container_being_resized_holds_the_larger_amount(asked, reason, millicores):
    status = {
        "containerStatuses": [container("2", "main", allocatedResources={"cpu": "1"})],
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
    }

    assert pod_requests(b.pod(cpu=asked, node="node", status=status))["cpu"] == millicores


def test_limits_fill_only_the_missing_requests():
    resources = {"requests": {"cpu": "1"}, "limits": {"cpu": "2", "memory": "1Ki"}}
    pod = b.pod(containers=[{"resources": resources}], resources={"limits": {"cpu": "4"}})

    assert pod_requests(pod.but(spec=as_admitted(pod.spec, ()))) == {"cpu": 1000, "memory": 1024, "pods": 1}


def test_host_network_ports_are_host_ports_but_not_those_of_a_finished_init_container():
    ports = {
        "containers": [{"ports": [{"containerPort": 53}]}],
        "initContainers": [{"ports": [{"containerPort": 1}]}],
    }

    assert host_ports(as_admitted(b.pod(**ports).spec, ())) == ()
    assert host_ports(as_admitted(b.pod(hostNetwork=True, **ports).spec, ())) == (("TCP", 53, ""),)
