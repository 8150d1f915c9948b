"""All the simulated hosts, their journal, and the server's side of SimControl."""

import asyncio
import functools
import itertools
import json
import os
from typing import Any, TextIO

import asyncssh

from kpssh.api.values.duration import utcnow
from kpssh.lab.sim.api import Api, Json
from kpssh.lab.sim.behaviour import Behaviour
from kpssh.lab.sim.control import SimError
from kpssh.lab.sim.host import Host
from kpssh.lab.sim.pods import Pods
from kpssh.lab.sim.sshd import Sshd


class Simulator:
    def __init__(self, api: Api, authorized: asyncssh.SSHKey, journal_file: TextIO) -> None:
        self._api, self._authorized, self._journal_file = api, authorized, journal_file
        self.pods = Pods(api)
        self._hosts: dict[str, Sshd] = {}
        self._journal: list[Json] = []
        # An address is not used twice, so nothing left over from one host can reach another.
        pairs = itertools.cycle(itertools.product(range(256), range(1, 255)))
        self._addresses = (f"127.{64 + os.getpid() % 128}.{high}.{low}" for high, low in pairs)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            request = json.loads(await reader.readline())
            reply = {"result": getattr(self, f"do_{request['method']}")(**request["arguments"])}
        except (SimError, OSError) as error:
            reply = {"error": str(error)}
        writer.write(json.dumps(reply).encode() + b"\n")
        writer.close()

    def do_add(self, names: list[str], behaviour: Json) -> list[Json]:
        wanted = Behaviour().but(behaviour)
        if len(set(names) - self._hosts.keys()) < len(names):
            taken = next(name for name in names if name in self._hosts or names.count(name) > 1)
            raise SimError(f"there is a simulated host {taken} already: choose another name")
        for name in names:
            host = Host(name, wanted, self._api, self.pods, functools.partial(self._record, name))
            self._hosts[name] = Sshd(host, next(self._addresses), self._authorized)
            host.come_up()
        return [self._hosts[name].identity() for name in names]

    def do_clear(self) -> None:
        for name in list(self._hosts):
            self._hosts.pop(name).close()
        self._journal.clear()

    def do_act(self, name: str, action: str) -> None:
        getattr(self._find(name).host, action)()

    def do_join_by_hand(self, name: str, unit: str, provider_id: str) -> None:
        sshd = self._find(name)
        sshd.host.join_by_hand(sshd.identity()["address"], unit, provider_id)

    def do_set(self, name: str, behaviour: Json) -> None:
        host = self._find(name).host
        host.behave(host.behaviour.but(behaviour))

    def do_states(self, names: list[str] | None) -> dict[str, Json]:
        found = self._hosts.values() if names is None else map(self._find, names)
        return {
            sshd.host.name: sshd.identity()
            | sshd.host.state()
            | {"probes": sshd.probes, "connections": sshd.connections}
            for sshd in found
        }

    def do_journal(self, name: str | None, since: int) -> list[Json]:
        return [entry for entry in self._journal if name in (None, entry["host"])][since:]

    def _find(self, name: str) -> Sshd:
        if name not in self._hosts:
            raise SimError(f"there is no simulated host {name}")
        return self._hosts[name]

    def _record(self, host: str, event: str, **fields: Any) -> None:
        entry = {"time": utcnow().timestamp(), "host": host, "event": event, **fields}
        self._journal.append(entry)
        print(json.dumps(entry), file=self._journal_file, flush=True)
