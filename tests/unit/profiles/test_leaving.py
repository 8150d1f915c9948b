"""What `leave` and `uninstall` may take from a host that is used for other things too."""

import pytest

from tests.support.shell import run_script


@pytest.mark.parametrize(
    ("chain", "goes"),
    [
        *((f"KUBE-{name}", True) for name in ("SERVICES", "SVC-NPX46M4PTMTKRN6Y", "NWPLCY-DEFAULT")),
        ("FLANNEL-POSTRTG", True),
        *((name, False) for name in ("KUBE-ADMIN", "KUBE-SERVICES-LAN", "KUBE-FIREWALL", "FLANNEL-ALLOW")),
    ],
)
def test_only_the_chains_of_kubernetes_and_its_add_ons_go(tmp_path, chain, goes):
    saved = f"*filter\n:INPUT DROP [0:0]\n:{chain} - [0:0]\n-A INPUT -j {chain}\nCOMMIT\n"
    removal = f"*filter\n-D INPUT -j {chain}\n-F {chain}\n-X {chain}\nCOMMIT"
    assert run_script(tmp_path, {}, ["common/packet_rules"], 'removals ""', input=saved) == removal * goes


def test_what_is_mounted_or_linked_in_a_directory_outlives_it(tmp_path):
    theirs = {"/agent/deep/my images/a.tar", "/home/b"}
    ours = {"/agent/.hidden", "/agent/deep/c", "/agent/deep/my/d", "/data/e"}
    findmnt = {"/bin/findmnt": f"#!/bin/sh\nprintf '%s\\n' / '{tmp_path}/agent/deep/my\\x20images'"}
    line = 'cd "$1"; ln -s ../home agent/link; remove agent data absent'
    said = run_script(tmp_path, dict.fromkeys(theirs | ours, "") | findmnt, ["common/pods"], line)
    assert said == "warning: agent/deep/my images stays, because it is a mount point"
    assert {name for name in theirs | ours if (tmp_path / name[1:]).exists()} == theirs
    assert not (tmp_path / "data").exists()
