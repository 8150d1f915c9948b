"""The inventories of Kubernetes playbooks, and the files of other tools that list machines."""

import pytest

from kpssh.api.errors import KpsshError
from kpssh.console.entry import drafts
from kpssh.console.inventory import parse_inventory
from kpssh.console.matching import matched
from tests.support import builders as b

KUBESPRAY = """[all]
cp ansible_host=192.0.2.1
w1 ansible_host=192.0.2.2 ip=198.51.100.2 kube_override_hostname=rack-1
w2 ansible_host=192.0.2.3 ip="{{ ansible_host }}"
bastion ansible_host=192.0.2.9 ansible_user=gate ansible_port=2222
[kube_control_plane]
cp
[kube_node]
cp
w[1:2]
[all:vars]
ansible_ssh_private_key_file=~/.ssh/rack
"""


def read(text, groups=()):
    notes = []
    found = drafts(parse_inventory(text.encode(), "hosts", groups, notes.append), "pool")
    return {each.host.name: each.manifest["spec"] for each in found}, "\n".join(notes)


@pytest.mark.parametrize("groups", [(), ("kube_node",)])
def test_kubespray_gives_workers_their_bastion_name_and_node_address(groups):
    hosts, notes = read(KUBESPRAY, groups)
    jump = {"user": "gate", "address": "192.0.2.9", "port": 2222, "sshKeySecretRef": {"name": "pool-ssh-key"}}
    assert hosts == {
        "rack-1": {"address": "192.0.2.2", "nodeAddress": "198.51.100.2", "jump": jump},
        "w2": {"address": "192.0.2.3", "jump": jump},
    }
    assert "control plane: cp" in notes and "through bastion" in notes and "init --key" in notes


def test_a_registered_host_keeps_its_jump_name_and_node_address():
    found = drafts(parse_inventory(KUBESPRAY.encode(), "hosts", (), print), "pool")
    registered = [b.host("w1", address="192.0.2.2"), b.host("w2", address="192.0.2.3")]
    assert {each.host.name: each.manifest["spec"] for each in matched(found, registered)} == {
        host.name: {"address": host.spec.address} for host in registered
    }


def test_a_mistake_in_an_inventory_is_not_taken_for_another_tools_file():
    with pytest.raises(KpsshError, match="no variable kpssh_outlett"):
        read("nodes:\n  hosts:\n    a:\n      role: db\n      kpssh_outlett: 1")


@pytest.mark.parametrize(
    ("text", "groups", "expected"),
    [
        ("[server]\na\n[agent]\nb\n[k3s_cluster:children]\nserver\nagent", (), ["b"]),
        ("[server]\na ip=dhcp\n[agent]\nb", (), ["a", "b"]),
        ("boards: {hosts: {a: {ip: {eth0: {v4: dhcp}}}}}", (), ["a"]),
        ("[bastion]\na\n[boards]\nb", (), ["b"]),
        ("[etcd]\na\n[boards]\nb", ("etcd",), ["a"]),
        ("[etcd]\na\n[kube_control_plane]\na\n[kube_node]\nb", ("kube_control_plane",), ["a"]),
        ("[bastion]\nbastion\n[kube_node]\nb", ("bastion",), ["bastion"]),
        ("# from kubekey.kubesphere.io/v1\n[masters]\na\n[workers]\nb", (), ["b"]),
    ],
)
def test_a_host_that_is_no_worker_is_left_out_unless_its_group_is_asked_for(text, groups, expected):
    assert read(text, groups)[0] == {name: {"address": name} for name in expected}


@pytest.mark.parametrize(
    ("arguments", "jump", "noted"),
    [
        ("-J gate@192.0.2.9:2222", ("gate", "192.0.2.9"), False),
        ("-o ProxyJump=gate@192.0.2.9 -o Compression=yes", ("gate", "192.0.2.9"), False),
        ("-o ProxyJump=192.0.2.9", None, True),
        ("-i /home/Mary-Jane@home", None, False),
        ('-o ProxyCommand="ssh -J me@outer -W %h:%p inner"', None, True),
        ("-o ProxyJump=none", None, False),
        ("-J me@192.0.2.9,me@192.0.2.8", None, True),
        ('-o ProxyCommand="nc %h %p"', None, True),
    ],
)
@pytest.mark.parametrize("variable", ["ansible_ssh_common_args", "ansible_ssh_extra_args"])
def test_a_bastion_in_the_arguments_of_ssh_is_used_or_named(variable, arguments, jump, noted):
    hosts, notes = read(f"[boards]\na ansible_user=pi {variable}='{arguments}'")
    found = hosts["a"].get("jump")
    assert (found and (found["user"], found["address"]), "kpssh_jump" in notes) == (jump, noted)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("apiVersion: k0sctl.k0sproject.io/v1beta1\nkind: Cluster\nspec: {hosts: []}", "k0sctl.*host adopt"),
        ("nodes:\n  - address: 192.0.2.1\n    user: pi\n    role: [worker]", "RKE.*host adopt"),
        ("NAME   STATUS   ROLES    AGE   VERSION\nw1   Ready   <none>   1d   v1.34.1", "list of Nodes"),
        ("Host pi-1\n  HostName 192.0.2.1\n  User pi", "ssh_config"),
        ("pi-1 ssh-ed25519 AAAAC3NzaC1lZDI1NTE5", "known_hosts"),
        ("192.0.2.1 ssh-ed25519 AAAAC3NzaC1lZDI1NTE5", "known_hosts"),
        ("1700000000 02:00:00:00:00:01 192.0.2.1 pi-1 *", "DHCP"),
        ("192.0.2.1 dev eth0 lladdr 02:00:00:00:00:01 STALE", "ARP"),
        ("Nmap scan report for 192.0.2.1\nHost is up.", "nmap"),
        ('{"version": 4, "terraform_version": "1.9.0", "resources": []}', "Terraform"),
        ("pi-1:\n  host: 192.0.2.1\n  user: pi", "Salt"),
        ("plugin: community.general.proxmox", "ansible-inventory"),
    ],
)
def test_another_tools_file_is_named_for_what_it_is(text, words):
    with pytest.raises(KpsshError, match=words):
        read(text)
