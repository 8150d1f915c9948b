"""A machine's identity, read by the real shim from a made-up /sys, and the load."""

import os
import shutil
from pathlib import Path

import pytest

from kpssh.api.values.identity import Identity
from kpssh.ssh import Unsupported, shim_source
from kpssh.ssh.hardware import read_identity
from tests.support.sshd import write_program
from tests.unit.ssh.test_probe import put, systemd

FIRST, SECOND, MADE_UP = "00:11:22:00:00:01", "00:11:22:00:00:02", "06:00:00:00:00:09"


def interface(host, name, mac, *, physical=False, kind=1, assigned=0, lower=(), has=()):
    directory = host.root / "sys/class/net" / name
    for file, text in {"address": mac, "type": kind, "addr_assign_type": assigned}.items():
        put(directory / file, f"{text}\n")
    for folder in [*has, *["device"] * physical]:
        (directory / folder).mkdir()
    for below in lower:
        (directory / f"lower_{below}").symlink_to(f"../{below}")
    return directory


def comes_in_on(host, name, link=""):
    write_program(
        host.bin / "ip",
        f"""case $* in
          '-o addr show to 127.0.0.1') echo '7: {name}    inet 127.0.0.1/8' ;;
          *route*) echo 'default via 127.0.0.2 dev eth0 proto dhcp' ;;
          *link*) echo '{link}' ;;
        esac""",
    )


@pytest.mark.parametrize("shim", [False, True])
async def test_the_interface_is_found_without_the_variable_that_sudo_drops(start_sshd, ssh, shim):
    host = start_sshd(shim=shim, login="unset SSH_CONNECTION")
    interface(host, "eth0", FIRST, physical=True)
    interface(host, "eth1", SECOND, physical=True)
    comes_in_on(host, "eth1")
    put(host.root / "sys/class/dmi/id/board_serial", "Default string\n")
    put(host.root / "sys/class/dmi/id/product_serial", "PF 1234\n")
    put(host.root / "sys/class/dmi/id/product_uuid", "4C4C4544-0042-3510-8051-B4C04F565032\n")
    facts = await ssh.probe(host.target(), 30)
    assert facts.identity == Identity(
        serial="PF 1234", uuid="4c4c4544-0042-3510-8051-b4c04f565032", mac=SECOND
    )
    assert (facts.link_mac, facts.macs) == (SECOND, (FIRST, SECOND))
    assert 0 < facts.uptime <= float(Path("/proc/uptime").read_text().split()[0])


async def test_a_bridge_on_a_bond_keeps_its_identity_as_guests_come_and_go(host, ssh):
    interface(host, "eth0", FIRST, physical=True)
    interface(host, "eth1", MADE_UP, physical=True, assigned=3)
    interface(host, "bond0", MADE_UP, assigned=2, lower=["eth1"])
    guest = interface(host, "tap0", "00:00:00:00:00:01", assigned=3)
    interface(host, "br0", MADE_UP, assigned=2, lower=["bond0", "tap0"], has=["bridge"])
    comes_in_on(host, "br0", f"3: eth1: link/ether {MADE_UP} permaddr {SECOND}\\    altname enp2s0")
    before = await ssh.probe(host.target(), 30)
    shutil.rmtree(guest)
    assert before.identity == (await ssh.probe(host.target(), 30)).identity == Identity(mac=SECOND)
    assert before.link_mac == MADE_UP


@pytest.mark.parametrize(("name", "mac"), [("wg0", FIRST), ("wlan0", SECOND)])
async def test_a_switch_learns_the_wired_address_and_not_a_tunnels_or_a_radios(host, ssh, name, mac):
    interface(host, "eth0", FIRST, physical=True)
    interface(host, "wlan0", SECOND, physical=True, has=["phy80211"])
    interface(host, "wg0", "", kind=65534)
    comes_in_on(host, name)
    facts = await ssh.probe(host.target(), 30)
    assert (facts.identity, facts.link_mac) == (Identity(mac=mac), FIRST)


async def test_an_address_that_is_made_up_at_each_boot_is_no_part_of_an_identity(host, ssh):
    put(host.root / "sys/firmware/devicetree/base/serial-number", "10000000a3b2c1d0\0")
    comes_in_on(host, "eth0")
    for mac, assigned in ((FIRST, 1), (MADE_UP, 0)):
        interface(host, "eth0", mac, physical=assigned == 1, assigned=assigned)
        facts = await ssh.probe(host.target(), 30)
        assert (facts.identity, facts.link_mac) == (Identity(serial="10000000a3b2c1d0"), mac)


@pytest.mark.parametrize(
    "text",
    [
        "To Be Filled By O.E.M.",
        "System Serial Number",
        "Not Specified",
        "0123456789",
        "N/A",
        " ",
        "00000000-0000-0000-0000-000000000000",
        "03000200-0400-0500-0006-000700080009",
    ],
)
def test_placeholders_identify_nothing(text):
    assert (
        read_identity([("board_serial", text), ("product_uuid", text), ("nic", "a,00:00:00:00:00:00")])
        is None
    )


async def test_a_k0s_controller_is_a_kubelet(host, ssh):
    systemd(host, [("k0scontroller", "active", "enabled", 1)])
    write_program(host.bin / "systemctl", "case $* in *k0scontroller*) cat ~/units ;; esac")
    assert [each.unit for each in (await ssh.probe(host.target(), 30)).kubelets] == ["k0scontroller"]


async def test_a_load_runs_on_every_cpu_for_a_bounded_time_and_needs_no_signature(host, ssh):
    write_program(host.bin / "timeout", 'echo "$1" >>~/loads')
    await ssh.load(host.target(trusted_signers=()), 3600)
    assert (host.dir / "loads").read_text() == "20\n" * len(os.sched_getaffinity(0))


async def test_the_shim_bounds_a_load_by_itself(start_sshd, ssh, monkeypatch):
    monkeypatch.setattr("kpssh.ssh.connections.LONGEST_LOAD", 3600)
    host = start_sshd(shim=True)
    write_program(host.bin / "timeout", 'echo "$1" >~/loads')
    await ssh.load(host.target(), 3600)
    assert (host.dir / "loads").read_text() == "20\n"


async def test_an_older_shim_cannot_make_a_load(start_sshd, ssh):
    host = start_sshd(shim=shim_source().replace("probe | load |", "probe |"))
    with pytest.raises(Unsupported, match="harden"):
        await ssh.load(host.target(), 1)


async def test_a_card_counts_as_unarmed_only_if_it_says_so(host, ssh):
    for name, mac in (("eth0", FIRST), ("eth1", SECOND), ("eth2", MADE_UP)):
        interface(host, name, mac, physical=True)
    said = "printf '\\tSupports Wake-on: pumbg\\n\\tWake-on: %s\\n'"
    write_program(host.bin / "ethtool", f"case $1 in eth0) {said} d ;; eth1) {said} ug ;; esac")
    assert (await ssh.probe(host.target(), 30)).unarmed == (FIRST,)
