"""What tls-bootstrap asks of a host, against files that stand in for the host's."""

import tomllib

import pytest

from tests.support.shell import run_script

UPSTREAM, LOCAL = "nameserver 192.0.2.1\n", "nameserver 127.0.0.1\n"
OWN, RESOLVED = "/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"


def run(root, files, line, **options):
    return run_script(
        root, files, [f"tls-bootstrap/{each}" for each in ("needs", "release", "containerd")], line, **options
    )


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({OWN: f"# {LOCAL}{UPSTREAM}", RESOLVED: UPSTREAM}, OWN),
        ({OWN: "nameserver ::1:53\n"}, OWN),
        ({OWN: "nameserver 127.0.0.53\n", RESOLVED: UPSTREAM}, RESOLVED),
        ({OWN: "nameserver\t::1\n", RESOLVED: UPSTREAM}, RESOLVED),
        ({OWN: LOCAL, RESOLVED: LOCAL, "/run/dnsmasq/resolv.conf": UPSTREAM}, "/run/dnsmasq/resolv.conf"),
        ({OWN: LOCAL, "/etc/kubernetes/resolv.conf": UPSTREAM}, "/etc/kubernetes/resolv.conf"),
        ({OWN: LOCAL + "search lan\n", RESOLVED: "# none\n"}, "this host's nameserver is on loopback"),
    ],
)
def test_pods_get_no_nameserver_on_loopback(tmp_path, files, expected):
    assert run(tmp_path, files, 'find_resolv "$1"; echo "$resolv"').startswith(expected)


def test_a_hosts_other_nameservers_are_kept(tmp_path):
    assert run(tmp_path, {OWN: LOCAL + UPSTREAM}, 'find_resolv "$1"; cat "$1$resolv"') == UPSTREAM.strip()


@pytest.mark.parametrize(
    ("version", "files", "expected"),
    [
        ("v1.34.3", {}, "fine"),
        ("v1.35.0", {}, "kubelet v1.35.0 refuses cgroup v1"),
        ("v1.36.1", {"/sys/fs/cgroup/cgroup.controllers": ""}, "fine"),
        ("v1.35.0", {"/etc/kubernetes/kubelet.conf.d/a.conf": "failCgroupV1: false"}, "fine"),
    ],
)
def test_a_kubelet_that_would_refuse_cgroup_v1_is_not_installed(tmp_path, version, files, expected):
    assert run(tmp_path, files, f'check_cgroups "$1" {version}; echo fine').startswith(expected)


def test_programs_in_usr_local_are_found_under_a_short_secure_path(tmp_path):
    assert "/usr/local/bin" in run(tmp_path, {}, 'echo "$PATH"').split(":")


def test_a_host_that_cannot_work_ends_the_script_as_unfit(tmp_path):
    assert run(tmp_path, {}, '(check_cgroups "$1" v1.35.0) 2>/dev/null || echo $?') == "78"


@pytest.mark.parametrize(
    ("kubelet", "installed", "asked", "fetched"),
    [
        ("v1.35.2", "github.com/containerd/containerd 1.7.24~ds1 1.7.24~ds1-6", "", ""),
        ("v1.36.0", "github.com/containerd/containerd 1.7.24~ds1 1.7.24~ds1-6", "", "2.3.6"),
        ("v1.37.1", "containerd.io v1.7.28 b98a3aace656", "", "2.3.6"),
        ("v1.36.0", "github.com/containerd/containerd/v2 2.1.9+ds1 2.1.9+ds1-5", "", ""),
        ("v1.34.3", "github.com/containerd/containerd/v2 v2.1.1 cb1076646aa3", "v2.2.5", "2.2.5"),
    ],
)
def test_containerd_2_is_fetched_for_a_kubelet_that_needs_it(tmp_path, kubelet, installed, asked, fetched):
    files = {"/bin/containerd": f"#!/bin/sh\necho containerd {installed}"}
    assert (
        run(tmp_path, files, f"containerd_to_fetch {kubelet}", KPSSH_VAR_containerdVersion=asked) == fetched
    )


LISTENERS = {
    "debug": 'address = "/run/containerd/debug.sock"',
    "grpc": "address = '/run/containerd/containerd.sock'",
    "metrics": 'address = "127.0.0.1:1338"',
    "ttrpc": "address = '/run/containerd/containerd.sock.ttrpc'",
}


@pytest.mark.parametrize("header", ["[{}]", "  [plugins.'io.containerd.server.v1.{}']"], ids=["2", "4"])
def test_a_second_containerd_shares_no_listener_in_any_version_of_its_settings(tmp_path, header):
    text = "".join(f"{header.format(name)}\n    {line}\n\n" for name, line in LISTENERS.items())
    text += "[proxy_plugins.stargz]\n  address = '/run/stargz.sock'\n"
    settings = tomllib.loads(run(tmp_path, {}, "with_private_sockets", input=text))
    tables = {name.rpartition(".")[2]: each for name, each in settings.get("plugins", settings).items()}
    own = "/run/kpssh-containerd/containerd.sock"
    assert [tables[name]["address"] for name in LISTENERS] == ["", own, "", f"{own}.ttrpc"]
    assert settings["proxy_plugins"]["stargz"]["address"] == "/run/stargz.sock"
