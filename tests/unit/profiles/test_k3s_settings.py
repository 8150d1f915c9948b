"""What k3s-agent makes of a host's own settings and of its network."""

import pytest
import yaml

from tests.support.shell import run_script

CONFIG = "/etc/rancher/k3s/config.yaml"
# A host with its default route on eth0, and a second network on eth1.
IP = """#!/bin/sh
case $* in
  '-4 route show default') echo 'default via 192.0.2.1 dev eth0 proto dhcp' ;;
  *' to 192.0.2.'[57]) echo '2: eth0    inet 192.0.2.5/24' ;;
  *' to 198.51.100.5') echo '3: eth1    inet 198.51.100.5/24' ;;
  '-4 '*' dev eth0 '*) printf '2: eth0    inet 192.0.2.%s/24 scope global\\n' 5 7 ;;
  '-6 '*' dev eth1 '*) printf '3: eth1    inet6 2001:db8::%s/64 scope global %s\\n' f temporary 5 '' ;;
esac
"""


def run(root, files, line, **env):
    return run_script(root, files | {"/bin/ip": IP}, ["k3s-agent/settings"], line, **env)


@pytest.mark.parametrize(
    ("address", "own", "expected"),
    [
        ("192.0.2.5", "", None),
        ("pi.example", "", None),
        ("192.0.2.7", "", {"node-ip": "192.0.2.7"}),
        ("192.0.2.5", "node-ip: 192.0.2.7", {"node-ip": "192.0.2.5"}),
        ("198.51.100.5", "", {"flannel-iface": "eth1", "node-ip": "198.51.100.5,2001:db8::5"}),
        ("198.51.100.5", "flannel-iface: wg0", {"node-ip": "198.51.100.5,2001:db8::5"}),
    ],
)
def test_the_node_keeps_both_address_families_and_flannel_follows_it(tmp_path, address, own, expected):
    written = run(tmp_path, {CONFIG: own}, 'network_settings "$1"', KPSSH_NODE_ADDRESS=address)
    assert yaml.safe_load(written) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, "/var/lib/rancher/k3s"),
        ({CONFIG: "# data-dir: /old\ndata-dir: /srv/k3s/ # the SSD\n"}, "/srv/k3s"),
        ({CONFIG: 'data-dir: "/srv/my disk"\r\n'}, "/srv/my disk"),
        ({CONFIG: "data-dir: /a", f"{CONFIG}.d/10.yaml": "data-dir: '/b'\n"}, "/b"),
        ({"/etc/default/k3s-agent": 'K3S_DATA_DIR="/srv/k3s"\n'}, "/srv/k3s"),
    ],
)
def test_the_data_directory_is_the_hosts_own(tmp_path, files, expected):
    assert run(tmp_path, files, 'data_directory "$1"') == expected
