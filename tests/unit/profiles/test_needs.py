"""What tls-bootstrap asks of a host, against files that stand in for the host's."""

import subprocess
from pathlib import Path

import pytest

import kpssh.profiles

FOLDER = Path(kpssh.profiles.__file__).parent / "scripts/tls-bootstrap"
UPSTREAM, LOCAL = "nameserver 192.0.2.1\n", "nameserver 127.0.0.1\n"
OWN, RESOLVED = "/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"


def run(root, files, line):
    for name, text in files.items():
        (path := root / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    argv = ["/bin/bash", "-euo", "pipefail", "-c", f"source ./needs.sh; {line}", "-", root]
    result = subprocess.run(argv, cwd=FOLDER, env={"PATH": "/usr/bin:/bin"}, capture_output=True, text=True)
    return (result.stderr or result.stdout).strip()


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
