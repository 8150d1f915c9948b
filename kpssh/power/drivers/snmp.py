"""PoE switches and PDUs over SNMP."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress

from kpssh.api.power import PowerDeviceSpec, SnmpSettings
from kpssh.api.values.clock import monotonic
from kpssh.power.drivers import forwarding
from kpssh.power.drivers.base import (
    Batched,
    DeviceError,
    Outlet,
    OutletError,
    Reading,
    UnknownOutlet,
    UnknownState,
    socket_address,
)
from kpssh.power.drivers.snmp_agent import Agent, Unreadable
from kpssh.power.drivers.snmp_presets import one_name, preset
from kpssh.power.drivers.snmp_tables import read_labels, read_tables
from kpssh.power.outlets import Evidence
from kpssh.ssh.model import Facts

LONGEST_WALK = 60.0
_TABLES_LAST = 5.0  # seconds to cache the tables, so that several hosts share one walk


class Snmp(Batched):
    batch = 16  # the reply then fits the 484 bytes that every agent must be able to send
    _agent: Agent | None = None
    _recent: tuple[float, forwarding.Tables] | None = None

    @classmethod
    def outlet(cls, spec: PowerDeviceSpec, text: str) -> str:
        if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9}){0,7}", text):
            raise UnknownOutlet(f"outlet {text!r} is not a port such as 7, or a group and port such as '1.7'")
        index = [str(int(part)) for part in text.split(".")]
        in_first_group = preset(spec.snmp or SnmpSettings()).grouped and len(index) == 1
        return ".".join(["1", *index] if in_first_group else index)

    @classmethod
    def endpoint(cls, spec: PowerDeviceSpec) -> str:
        return socket_address(spec.address, 161)

    @classmethod
    def target(cls, spec: PowerDeviceSpec, outlet: str) -> str:
        return one_name(f"{preset(spec.snmp or SnmpSettings()).command.oid}.{outlet}")

    async def open(self) -> None:
        self._preset = preset(self.spec.snmp or SnmpSettings())
        # Importing pysnmp and building an engine take far too long for the event loop.
        self._agent = await asyncio.to_thread(Agent, self)

    async def close(self) -> None:
        if self._agent:
            await self._agent.close()

    async def read_many(self, outlets: Sequence[Outlet]) -> dict[str, Reading | OutletError]:
        """One request for the states, and one for each further column if any outlet is on."""
        assert self._agent
        column, ids = self._preset.state or self._preset.command, [outlet.id for outlet in outlets]
        values = await self._agent.get_many([f"{column.oid}.{each}" for each in ids])
        states = dict(zip(ids, values, strict=True))
        live = [each for each in ids if states[each] == column.on]
        draws, deliveries = await self._draws(live), await self._extra(self._preset.delivery, live)

        def answer(each: str) -> Reading | OutletError:
            if isinstance(state := states[each], OutletError):
                return state
            if state == column.off:
                return Reading(False, 0.0 if self._preset.meters else None)
            if state != column.on:
                return UnknownState(f"outlet {each} reads {state}, neither on nor off; check snmp.preset")
            trouble = self._preset.troubles.get(deliveries[each], "") if each in deliveries else ""
            return Reading(True, draws.get(each), trouble)

        return {each: answer(each) for each in ids}

    async def switch(self, outlet: Outlet, on: bool) -> None:
        assert self._agent
        column, self._recent = self._preset.command, None
        await self._agent.set(f"{column.oid}.{outlet.id}", column.on if on else column.off)

    async def outlets(self) -> dict[str, str]:
        agent = self._agent
        assert agent
        return await read_labels(lambda oid: agent.walk(oid, self.give_way), self._preset)

    async def identify(self, outlet: Outlet, facts: Facts) -> Evidence:
        tables = await self._tables(facts)
        return tables if isinstance(tables, Evidence) else forwarding.identify(tables, outlet.id, facts)

    async def locate(self, facts: Facts) -> str | Evidence:
        tables = await self._tables(facts)
        return tables if isinstance(tables, Evidence) else forwarding.locate(tables, facts)

    async def _tables(self, facts: Facts) -> forwarding.Tables | Evidence:
        """The switch's tables, or why they cannot tell anything."""
        agent = self._agent
        assert agent
        if self._preset.delivering is None:
            return Evidence(None, message="only the presets for PoE switches can tell what an outlet feeds")
        if not (mac := forwarding.mac_of(facts)):
            return Evidence(None, message="the host does not report its MAC address")
        if self._recent:
            read, recent = self._recent
            # If the cached tables lack this host, it may have booted since they were read.
            if monotonic() < read + _TABLES_LAST and any(each.mac == mac for each in recent.entries):
                return recent
        deadline = monotonic() + LONGEST_WALK

        async def between() -> None:
            if monotonic() > deadline:
                raise Unreadable(f"the switch takes more than {LONGEST_WALK:g}s to list its tables")
            await self.give_way()

        try:
            tables = await read_tables(lambda oid: agent.walk(oid, between), self._preset)
        except Unreadable as error:
            return Evidence(None, forwarding.SOURCE, str(error))
        if tables is None:
            return Evidence(None, forwarding.SOURCE, "the switch shows no forwarding table")
        self._recent = monotonic(), tables
        return tables

    async def _draws(self, ids: Sequence[str]) -> dict[str, float]:
        for meter in self._preset.meters:
            if draws := await self._extra(meter, ids):
                allocated = await self._extra(self._preset.allocation, list(draws))
                real = {each: draw for each, draw in draws.items() if not draw or draw != allocated.get(each)}
                return {each: draw * self._preset.scale for each, draw in real.items() if draw >= 0}
        return {}

    async def _extra(self, column: str | None, ids: Sequence[str]) -> dict[str, int]:
        """Reads an optional column. Many models lack it, so an error gives an empty result."""
        if column and ids and self._agent:
            with suppress(DeviceError):
                values = await self._agent.get_many([f"{column}.{each}" for each in ids])
                return {each: got for each, got in zip(ids, values, strict=True) if isinstance(got, int)}
        return {}
