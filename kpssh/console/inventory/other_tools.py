"""Recognises the files in which other tools list machines, to say what to do with each."""

import re

_ADOPT = "its machines are in a cluster already, so run `kpssh assess` and `kpssh host adopt`"
_LIST = "list the machines that you mean, one `user@address` a line"
# A sign of the format, its name, and what to do. The first match counts.
_FORMATS = (
    (r"k0sctl\.k0sproject\.io/", "a k0sctl configuration", _ADOPT),
    (r"kubekey\.kubesphere\.io/", "a KubeKey configuration", _ADOPT),
    (r"(?ms)^nodes:$.{0,2000}?^ +role:", "an RKE or kind cluster file", _ADOPT),
    (r"(?m)^NAME +STATUS +ROLES|\bkind\"?: *\"?Node(List)?\b", "a list of Nodes", _ADOPT),
    (
        r"(?m)^talosVersion:|^machine:$",
        "a Talos configuration",
        "Talos has no SSH, so kpssh cannot manage it",
    ),
    (
        r"(?mi)^[ \t]*Host[ \t]+\S.*\n[ \t]*(HostName|User|Port|IdentityFile|ProxyJump)[ \t=]",
        "an ssh_config",
        _LIST,
    ),
    (r"(?m)^\S+ (ssh-ed25519|ssh-rsa|ecdsa-sha2-\w+) AAAA", "a known_hosts file", _LIST),
    (r"(?m)^\d+ ([0-9a-f]{2}:){5}[0-9a-f]{2} |^lease [\d.]+ \{|^dhcp-host=", "a DHCP server's file", _LIST),
    (r"(?m)^\S+ dev \S+ lladdr |^\S+ \([\d.]+\) at ", "an ARP table", _LIST),
    (r"(?m)^Nmap scan report|^Host: \S+ \(|<nmaprun", "a report of nmap", _LIST),
    (r'"terraform_version"', "a Terraform state", "print the addresses with `terraform output`, one a line"),
    (r"(?m)^[\w.-]+:\n +host: ", "a Salt roster", _LIST),
    (r"(?m)^plugin: ", "the settings of an Ansible plugin", "pipe `ansible-inventory -i FILE --list` to `-`"),
)


def other_tool(text: str) -> str | None:
    """If the text is another tool's file, names its format and says what to do instead."""
    start = re.sub(r"(?m)^[ \t]*[#;].*", "", text[:65536])
    if re.search(r"ansible_(host|user|port)|kpssh_|(?m:^ *(children|vars):)", start):
        return None
    return next(
        (f"it is {name}; {advice}" for sign, name, advice in _FORMATS if re.search(sign, start)), None
    )
