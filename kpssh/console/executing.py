"""`kpssh host exec`: one command on many hosts."""

import asyncio
from collections.abc import Callable, Sequence

from kpssh.api.base import Json
from kpssh.api.errors import KpsshError
from kpssh.console.borrowing import Borrower
from kpssh.console.why import not_found

_KEPT, _LONGEST_LINE = 2**20, 2**16
# A host's name, a line, and whether that is from standard error.
Printer = Callable[[str, str, bool], None]


class _Stream:
    """Passes on whole lines, so that those of several hosts do not mix, and keeps the end."""

    def __init__(self, emit: Callable[[str], None]) -> None:
        self._emit, self._partial, self.kept = emit, b"", bytearray()

    def add(self, data: bytes) -> None:
        self.kept += data
        del self.kept[:-_KEPT]
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines:
            self._emit(line.decode(errors="replace").removesuffix("\r"))
        if len(self._partial) > _LONGEST_LINE:
            self.flush()

    def flush(self) -> None:
        if self._partial:
            self._emit(self._partial.decode(errors="replace"))
        self._partial = b""


async def execute(
    borrower: Borrower, names: Sequence[str], command: Sequence[str], parallel: int, show: Printer
) -> list[Json]:
    """One result for each host. A failure does not stop the rest."""
    slots, known = asyncio.Semaphore(parallel), borrower.manager.caches.hosts
    if missing := [name for name in names if not known.get(name)]:
        raise not_found("host", missing[0], [host.name for host in known])

    async def one(name: str) -> Json:
        out, err = _Stream(lambda line: show(name, line, False)), _Stream(lambda line: show(name, line, True))
        status, error = None, None
        try:
            if (host := known.get(name)) and host.spec.exec_mode == "Verified":
                raise KpsshError("it is a Verified host, which runs only signed scripts; use your own login")
            async with slots, borrower.awake(name) as host:
                target = borrower.access.target(host)
                status = await borrower.access.connections.execute(target, command, out.add, err.add)
        except KpsshError as failure:
            error = str(failure)
        out.flush()
        err.flush()
        texts = {"stdout": out.kept.decode(errors="replace"), "stderr": err.kept.decode(errors="replace")}
        if status:
            last = (texts["stderr"].strip() or texts["stdout"].strip()).rpartition("\n")[2][-200:]
            error = f"exit status {status}" + (f": {last}" if last else "")
        return {"name": name, "exitStatus": status, "error": error, **texts}

    return await asyncio.gather(*map(one, names))
