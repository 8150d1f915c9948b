"""Reads the tables that tell which machine is on which port of a PoE switch."""

from collections.abc import Awaitable, Callable

from kpssh.power.drivers.forwarding import Interface, TableRow, Tables, outlet_ports
from kpssh.power.drivers.snmp_presets import Preset

Rows = dict[str, int | str]  # one column's values, by the row's index
Walk = Callable[[str], Awaitable[Rows]]

_VLAN_FORWARDING = "1.3.6.1.2.1.17.7.1.2.2.1"  # dot1qTpFdbEntry, by filtering database and MAC address
_FORWARDING = "1.3.6.1.2.1.17.4.3.1"  # dot1dTpFdbEntry, by MAC address
_BRIDGE_PORTS = "1.3.6.1.2.1.17.1.4.1.2"  # dot1dBasePortIfIndex
_INTERFACES = "1.3.6.1.2.1.2.2.1"  # ifEntry
_INTERFACE_NAMES = "1.3.6.1.2.1.31.1.1.1.1"  # ifName
_OUTLET_ENTITIES = "1.3.6.1.4.1.9.9.402.1.2.1.11"  # cpeExtPsePortEntPhyIndex
_ENTITY_NAMES = "1.3.6.1.2.1.47.1.1.1.1.7"  # entPhysicalName
_TRUNKS = "1.3.6.1.4.1.9.9.46.1.6.1.1.14"  # vlanTrunkPortDynamicStatus

_INVALID, _LEARNED, _SELF = 2, 3, 4
_ETHERNET = (6, 62, 69, 117)  # ethernetCsmacd, and three older types for faster ports
_UP = _TRUNKING = 1


async def read_tables(walk: Walk, preset: Preset) -> Tables | None:
    """None if the switch shows no forwarding table."""
    for table in (_VLAN_FORWARDING, _FORWARDING):
        if ports := await walk(f"{table}.2"):
            break
    else:
        return None
    all_vlans, statuses = table == _VLAN_FORWARDING, await walk(f"{table}.3")
    entries = [
        TableRow(_mac(index), port, statuses.get(index, _LEARNED) == _LEARNED)
        for index, port in ports.items()
        if isinstance(port, int) and port and statuses.get(index) not in (_INVALID, _SELF)
    ]
    bridge_ports = {
        int(number): port
        for number, port in (await walk(_BRIDGE_PORTS)).items()
        if number.isdigit() and isinstance(port, int)
    }
    names, descriptions = await walk(_INTERFACE_NAMES), await walk(f"{_INTERFACES}.2")
    links, trunks = await walk(f"{_INTERFACES}.8"), {} if all_vlans else await walk(_TRUNKS)
    interfaces = {
        int(index): Interface(
            _printable(names.get(index) or descriptions.get(index, "")),
            ethernet=kind in _ETHERNET,
            up=links[index] == _UP if index in links else None,
            trunk=trunks.get(index) == _TRUNKING,
        )
        for index, kind in (await walk(f"{_INTERFACES}.3")).items()
        if index.isdigit()
    }
    deliveries = await walk(preset.delivery) if preset.delivery else {}
    delivers = {
        outlet: deliveries[outlet] == preset.delivering if outlet in deliveries else None
        for outlet in await walk(preset.command.oid)
    }
    entities = await _entities(walk, names, descriptions)
    return Tables(entries, all_vlans, bridge_ports, interfaces, delivers, entities)


async def read_labels(walk: Walk, preset: Preset) -> dict[str, str]:
    """Every outlet, with the name of its port where that is certain. A PoE index is often another number."""
    outlets = await walk((preset.state or preset.command).oid)
    labels = await walk(preset.labels) if preset.labels else {}
    if preset.delivering is not None:
        entities = await walk(_OUTLET_ENTITIES)
        names = await walk(_ENTITY_NAMES) if entities else {}
        labels = {outlet: names.get(str(entity), "") for outlet, entity in entities.items()}
        if not any(labels.values()) and (tables := await read_tables(walk, preset)):
            labels = {outlet: tables.interfaces[port].name for outlet, port in outlet_ports(tables).items()}
    return {outlet: _printable(labels.get(outlet, "")) for outlet in outlets}


async def _entities(walk: Walk, *interface_names: Rows) -> dict[str, int | None]:
    """Cisco gives each outlet an entity, which has the name of its interface."""
    entities = {outlet: entity for outlet, entity in (await walk(_OUTLET_ENTITIES)).items() if entity}
    names = await walk(_ENTITY_NAMES) if entities else {}

    def port(name: int | str | None) -> int | None:
        found = {index for column in interface_names for index in column if name and column[index] == name}
        return int(index) if len(found) == 1 and (index := found.pop()).isdigit() else None

    return {outlet: port(names.get(str(entity))) for outlet, entity in entities.items()}


def _mac(index: str) -> str:
    return ":".join(f"{int(part):02x}" for part in index.split(".")[-6:])


def _printable(name: int | str) -> str:
    """Sanitises a name from the device, because it is shown in a status."""
    return "".join(each for each in str(name) if each.isascii() and each.isprintable())[:64]
