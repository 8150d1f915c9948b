"""Decides from a PoE switch's tables whether an outlet feeds a host. Pure.

A wrong yes cuts another machine and a wrong no blocks every cut, so any doubt ends in "cannot tell".
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kpssh.power.outlets import Evidence
from kpssh.ssh.model import Facts

SOURCE = "ForwardingTable"


@dataclass(frozen=True)
class TableRow:
    mac: str
    port: int  # the bridge's number for it
    learned: bool = True  # from traffic, and not configured


@dataclass(frozen=True)
class Interface:
    name: str
    ethernet: bool = True  # one physical port, and not an aggregate or a VLAN
    up: bool | None = None
    trunk: bool = False


@dataclass(frozen=True)
class Tables:
    entries: Sequence[TableRow]
    all_vlans: bool  # the older table may show one VLAN alone
    bridge_ports: Mapping[int, int]  # the ifIndex of each
    interfaces: Mapping[int, Interface]  # by ifIndex
    delivers: Mapping[str, bool | None]  # by outlet, for every outlet
    entities: Mapping[str, int | None] = field(default_factory=dict)  # the ifIndex that an outlet declares


def mac_of(facts: Facts) -> str | None:
    mac = facts.link_mac or (facts.identity and facts.identity.mac)
    return mac.lower() if mac else None


def identify(tables: Tables, outlet: str, facts: Facts) -> Evidence:
    mac, ports = mac_of(facts), outlet_ports(tables)
    if outlet not in ports:
        return _unknown(f"the switch does not show which of its ports outlet {outlet} is")
    port, seen = ports[outlet], _ports_with(tables, mac)
    own = {mac, facts.identity and facts.identity.mac}
    here = [each for each in tables.entries if tables.bridge_ports.get(each.port) == port]
    others = {each.mac for each in here} - own
    if not seen:
        # Refute only if we know the MAC address that the host sends from, and the table covers every VLAN.
        if others and not own & {each.mac for each in here} and facts.link_mac and tables.all_vlans:
            return Evidence(False, SOURCE, f"outlet {outlet} carries {min(others)}, and not the host's {mac}")
        return _unknown(f"the switch has not learned the host's MAC address {mac}")
    if len(seen) > 1 or not all(each.learned for each in tables.entries if each.mac == mac):
        return _unknown(f"the switch has a static entry, or several ports, for the host's MAC address {mac}")
    [found] = seen
    interface = tables.interfaces.get(found) if found else None
    if not interface or not interface.ethernet:
        return _unknown(f"the host's MAC address {mac} is not on one physical port")
    if found != port:
        if own & {each.mac for each in here}:
            return _unknown(f"the host has one MAC address on outlet {outlet}, and another elsewhere")
        right = next((f"outlet {each}" for each in ports if ports[each] == found), f"port {interface.name}")
        return Evidence(False, SOURCE, f"the host's MAC address {mac} is on {right}, not on outlet {outlet}")
    if others or (interface.trunk and not tables.all_vlans):
        return _unknown(
            f"the host may share outlet {outlet} with others, as behind an access point or a switch"
        )
    if tables.delivers[outlet] is False:
        return _unknown(f"the host is on outlet {outlet}, which delivers no power, so it has another supply")
    return Evidence(True, SOURCE, f"the host's MAC address {mac} is alone on outlet {outlet}")


def locate(tables: Tables, facts: Facts) -> str | Evidence:
    mac, ports = mac_of(facts), outlet_ports(tables)
    if not (seen := _ports_with(tables, mac)):
        return _unknown(f"the switch has not learned the host's MAC address {mac}")
    if not ports:
        return _unknown("the switch does not show which of its ports each outlet is")
    for outlet, port in ports.items():
        if port in seen:
            evidence = identify(tables, outlet, facts)
            return outlet if evidence.agrees else evidence
    return _unknown(f"the host's MAC address {mac} is on a port that is no outlet, such as an uplink")


def outlet_ports(tables: Tables) -> dict[str, int]:
    """The ifIndex of each outlet for which it is certain."""
    if not tables.entities:
        return _by_number(tables)
    claimed = list(tables.entities.values())
    return {
        outlet: port
        for outlet, port in tables.entities.items()
        if outlet in tables.delivers and port in tables.interfaces and port and claimed.count(port) == 1
    }


def _by_number(tables: Tables) -> dict[str, int]:
    """Matches outlets to ports by number. The PoE MIB does not promise that, so any ambiguity gives {}."""
    physical = {
        number: interface
        for number, port in tables.bridge_ports.items()
        if (interface := tables.interfaces.get(port)) and interface.ethernet
    }
    numbers = {}
    for outlet in tables.delivers:
        match = re.fullmatch(r"(?:1\.)?([0-9]+)", outlet)
        interface = physical.get(int(match[1])) if match else None
        if not match or not interface or re.findall(r"[0-9]+", interface.name)[-1:] != [match[1]]:
            return {}
        numbers[outlet] = int(match[1])
    # If only some ports have PoE, outlet 1 may be the first of those. Link states must rule out that shift.
    live = [numbers[outlet] for outlet, delivers in tables.delivers.items() if delivers]
    shifts = [port - min(numbers.values()) for port in physical] if numbers else []
    rivals = [shift for shift in shifts if shift > 0 and max(numbers.values()) + shift in physical]
    down = {number for number, interface in physical.items() if interface.up is False}
    if rivals and [shift for shift in (0, *rivals) if not down & {each + shift for each in live}] != [0]:
        return {}
    return {outlet: tables.bridge_ports[number] for outlet, number in numbers.items()}


def _ports_with(tables: Tables, mac: str | None) -> set[int | None]:
    return {tables.bridge_ports.get(each.port) for each in tables.entries if each.mac == mac}


def _unknown(why: str) -> Evidence:
    return Evidence(None, SOURCE, why)


def by_port_name(
    entries: Sequence[tuple[str, str, bool]], delivers: Mapping[str, bool], all_vlans: bool
) -> Tables:
    """For a switch that calls each port by its outlet's id. An entry is a MAC, a port, and whether learned.

    A port that is no outlet may be an uplink or a bond, so it refutes nothing.
    """
    names = dict.fromkeys([*delivers, *(port for _, port, _ in entries)])
    numbers = {name: number for number, name in enumerate(names, 1)}
    return Tables(
        [TableRow(mac.lower(), numbers[port], learned) for mac, port, learned in entries],
        all_vlans,
        {number: number for number in numbers.values()},
        {number: Interface(name, ethernet=name in delivers) for name, number in numbers.items()},
        delivers,
        {name: numbers[name] for name in delivers},
    )
