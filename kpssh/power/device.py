"""The client of one power device. It adds queueing, timeouts, retries, stagger and read-back to a driver."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TypeVar

from kpssh.api.core import Secret
from kpssh.api.manifests.reading import decode
from kpssh.api.power import PowerDevice, PowerDeviceSpec
from kpssh.api.values.backoff import delay
from kpssh.api.values.clock import monotonic
from kpssh.api.values.duration import seconds
from kpssh.power.device_queue import DeviceQueue, Priority
from kpssh.power.drivers import driver_for
from kpssh.power.drivers.base import (
    AccessDenied,
    DeviceError,
    DeviceUnreachable,
    Driver,
    GarbledReply,
    LoginRefused,
    Misconfigured,
    NotDelivered,
    Outlet,
    OutletError,
    Reading,
    SwitchIgnored,
)
from kpssh.power.outlets import Evidence, Fault, Sample
from kpssh.ssh.model import Facts
from kpssh.ssh.redact import tail

T = TypeVar("T")
Confirm = Callable[[], Awaitable[None]]

# The last pause outlasts the two seconds for which a Shelly that is out of nonces answers 429.
RETRY_PAUSES = (0.25, 2.25)
OPEN_TIMEOUT, CLOSE_TIMEOUT = 30.0, 5.0
_READ_BACK_PAUSE = 0.25
# The first and the longest pause. It must end, because a device may refuse a correct login while it starts.
_PAUSES_AFTER_REFUSAL = (300.0, 86400.0)


class DeviceClient:
    def __init__(
        self, spec: PowerDeviceSpec, secret: Mapping[str, str] | None, kind: type[Driver] | None = None
    ) -> None:
        """`secret` is None if the device names a Secret that does not exist."""
        self.spec, self.secret, self._kind = spec, secret, kind
        self.fault: Sample | None = None  # set if the last read failed for the whole device
        self._samples: dict[str, Sample] = {}
        self._driver: Driver | None = None
        self._queue, self._inrush = DeviceQueue(), asyncio.Lock()
        self._last_on: float | None = None
        self._deadline: asyncio.Timeout | None = None  # of the driver call in progress
        self._closed = False
        self._obeying: set[str] = set()
        self._refusals = 0  # logins that were refused in a row
        self._refused: tuple[LoginRefused, float] | None = None  # the last of them, and when to try again

    def sample(self, outlet_id: str) -> Sample | None:
        """The last read of an outlet. A command, or a fault of the whole device, voids earlier reads."""
        return self.fault or self._samples.get(outlet_id)

    async def read(self, outlet: Outlet) -> Reading | Fault:
        return await self._read(outlet, Priority.READ)

    async def poll(self, outlets: Sequence[Outlet]) -> None:
        """Refreshes the samples. A fault of the whole device ends the poll, and applies to every outlet."""
        left = list(outlets)
        while left:
            size = max(1, self._driver.batch) if self._driver and not self.fault else 1
            batch, left = left[:size], left[size:]
            if len(batch) > 1 and await self._read_batch(batch):
                continue
            for outlet in batch:
                await self._read(outlet, Priority.POLL)
                if self.fault:
                    return

    async def switch(self, outlet: Outlet, on: bool, confirm: Confirm) -> Fault | None:
        """`confirm` runs right before each command, after any wait, and raises to call it off."""
        pauses = list(RETRY_PAUSES)
        while error := await self._send(outlet, on, confirm):
            if not isinstance(error, DeviceUnreachable):
                is_done = self._may_be_needless(error) and _state(await self.read(outlet)) is on
                return None if is_done else self._fault(error)
            if not isinstance(error, NotDelivered):
                # The device may be slow, or only its reply may be lost.
                result = await self._read_back(outlet, on)
                if isinstance(result, Fault):
                    return self._fault(error)
                if result.on is on:
                    if on:
                        self._last_on = monotonic()
                    return None
            if not pauses:
                return self._fault(error)
            await asyncio.sleep(pauses.pop(0))
        result = await self._read_back(outlet, on)
        if isinstance(result, Fault):
            return result
        if result.on in (on, None):
            return None
        was = f"outlet {outlet.id} stayed {'off' if on else 'on'} after the device took the command"
        return self._fault(SwitchIgnored(f"{was}; check that it may be switched, or raise settleTimeout"))

    async def test_switch(self, outlet: Outlet) -> Fault | None:
        """Checks once that the device takes commands, by switching on an outlet that is already on."""

        async def request(driver: Driver) -> None:
            sample = self.sample(outlet.id)
            if outlet.id not in self._obeying and sample and _state(sample.result) is True:
                try:
                    await driver.switch(outlet, True)
                except DeviceError as error:
                    if not self._may_be_needless(error):
                        raise
                self._obeying.add(outlet.id)

        return await self._inquire(request)

    async def identify(self, outlet: Outlet, facts: Facts) -> Evidence | Fault:
        """What the device can tell about whether this outlet feeds the running host with these facts."""
        found = await self._inquire(lambda driver: driver.identify(outlet, facts))
        if isinstance(found, Evidence | Fault):
            return found
        return Evidence(None, message=f"driver {self.spec.driver} cannot tell what an outlet feeds")

    async def locate(self, facts: Facts) -> str | Evidence | Fault:
        """The outlet for which `identify` agrees, or else why there is none."""
        found = await self._inquire(lambda driver: driver.locate(facts))
        if isinstance(found, str | Evidence | Fault):
            return found
        return Evidence(None, message=f"driver {self.spec.driver} cannot tell what an outlet feeds")

    async def outlets(self) -> Mapping[str, str] | Fault:
        """The label of each outlet that the device lists."""
        return await self._inquire(lambda driver: driver.outlets())

    async def aclose(self) -> None:
        async with self._turn(Priority.CLOSE):
            self._closed = True

    def _may_be_needless(self, error: DeviceError) -> bool:
        """Some BMCs refuse to bring about the state that the machine is in already."""
        return bool(self._driver and self._driver.reports_machine) and not isinstance(error, AccessDenied)

    async def _read(self, outlet: Outlet, priority: Priority) -> Reading | Fault:
        earlier = self.fault
        async with self._turn(priority):
            # Callers that queued behind a dead device share its timeout.
            if self.fault and self.fault is not earlier:
                return self.fault.result
            began = monotonic()

            def request(driver: Driver) -> Awaitable[Reading]:
                nonlocal began
                began = monotonic()
                return driver.read(outlet)

            answer: Reading | DeviceError
            try:
                answer = await self._ask(request)
            except DeviceError as error:
                answer = error
            return self._record(outlet, answer, began)

    async def _read_batch(self, outlets: Sequence[Outlet]) -> bool:
        """Tries one batch read. If it fails, the caller reads each outlet to find out what is at fault."""
        async with self._turn(Priority.POLL):
            try:
                driver = await self._open()
                began = monotonic()
                answers = await self._call(lambda: driver.read_many(outlets), driver.timeout)
            except DeviceError:
                return False
            if not isinstance(answers, Mapping) or any(each.id not in answers for each in outlets):
                return False
            for outlet in outlets:
                self._record(outlet, answers[outlet.id], began)
            return True

    def _record(self, outlet: Outlet, answer: Reading | DeviceError, began: float) -> Reading | Fault:
        cuts = not self._driver or self._driver.cuts
        if not isinstance(answer, DeviceError) and not _is_sound(answer, cuts):
            answer = GarbledReply("the driver read the outlet as neither on nor off")
        result = self._fault(answer) if isinstance(answer, DeviceError) else answer
        now, last = monotonic(), self.sample(outlet.id)
        since = last.since if last and _state(last.result) == _state(result) else now
        sample = Sample(result, began, now, since)
        if isinstance(answer, Reading | OutletError):
            self.fault, self._samples[outlet.id] = None, sample
        else:
            self.fault = sample
            self._samples.clear()
        return result

    async def _send(self, outlet: Outlet, on: bool, confirm: Confirm) -> DeviceError | None:
        """Sends the command once."""
        async with AsyncExitStack() as stack:
            if on:
                await stack.enter_async_context(self._inrush)
                while (wait := self._stagger_ends() - monotonic()) > 1e-6:
                    await asyncio.sleep(wait)
            await stack.enter_async_context(self._turn(Priority.SWITCH_ON if on else Priority.SWITCH_OFF))
            try:
                driver = await self._open()
            except DeviceUnreachable as error:
                return NotDelivered(str(error))
            except DeviceError as error:
                return error
            await confirm()
            self._samples.pop(outlet.id, None)
            try:
                await self._call(lambda: driver.switch(outlet, on), driver.timeout)
            except DeviceError as error:
                return error
            finally:
                if on:
                    self._last_on = monotonic()
        return None

    def _stagger_ends(self) -> float:
        if self._last_on is None:
            self._last_on = monotonic()  # an earlier leader may have just switched
        return self._last_on + seconds(self.spec.stagger)

    async def _read_back(self, outlet: Outlet, on: bool) -> Reading | Fault:
        """Reads until the outlet shows this state or `settleTimeout` has passed. Returns the last read."""
        least = self._driver.least_settle_timeout if self._driver else 0
        deadline = monotonic() + max(least, seconds(self.spec.settle_timeout))
        while _state(result := await self.read(outlet)) not in (on, None) and monotonic() < deadline:
            await asyncio.sleep(_READ_BACK_PAUSE)
        return result

    async def _inquire(self, request: Callable[[Driver], Awaitable[T]]) -> T | Fault:
        earlier = self.fault
        async with self._turn(Priority.READ):
            if self.fault and self.fault is not earlier and isinstance(self.fault.result, Fault):
                return self.fault.result
            try:
                return await self._ask(request)
            except DeviceError as error:
                return self._fault(error)

    async def _ask(self, request: Callable[[Driver], Awaitable[T]]) -> T:
        """Sends a request with retries, so the request must be safe to repeat."""
        driver, pauses = await self._open(), list(RETRY_PAUSES)
        while True:
            try:
                return await self._call(lambda: request(driver), driver.timeout)
            except DeviceUnreachable:
                if not pauses:
                    raise
            await asyncio.sleep(pauses.pop(0))
            await self._queue.give_way()

    async def _call(self, call: Callable[[], Awaitable[T]], timeout: float) -> T:
        """Calls the driver with a timeout. Any failure becomes a `DeviceError` of this device alone."""
        if self._refused and monotonic() < self._refused[1]:
            raise self._refused[0].with_traceback(None)
        try:
            async with asyncio.timeout(timeout) as self._deadline:
                result = await call()
            if self._driver:  # building or closing a driver is no login
                self._refusals = 0
            return result
        except LoginRefused as error:
            self._refusals += 1
            held = LoginRefused(f"{error}. To avoid a ban, that login is not repeated soon")
            self._refused = held, monotonic() + delay(self._refusals, *_PAUSES_AFTER_REFUSAL, factor=4)
            raise held from None
        except DeviceError:
            raise
        except TimeoutError:
            late = "the device does not answer in time; check its address and timeout"
            raise DeviceUnreachable(late) from None
        except Exception as error:
            failed = f"the driver failed with {type(error).__name__}; check the Secret and driver"
            raise GarbledReply(failed) from None

    async def _give_way(self) -> None:
        """A driver calls this between the requests of a long inquiry. Each of them gets its own timeout."""
        deadline, driver = self._deadline, self._driver
        assert deadline and driver
        deadline.reschedule(None)
        await self._queue.give_way(to_equals=True)
        self._deadline = deadline
        deadline.reschedule(monotonic() + driver.timeout)

    @asynccontextmanager
    async def _turn(self, priority: Priority) -> AsyncIterator[None]:
        self._stagger_ends()  # the first request of any kind starts the stagger timer
        async with self._queue.turn(priority):
            try:
                yield
            finally:
                # A caller that outlives `aclose` opens the driver again, and must not leave it open.
                if self._closed and (driver := self._driver):
                    self._driver = None
                    await self._close(driver)

    async def _open(self) -> Driver:
        if self._driver:
            return self._driver
        if (secret := self.secret) is None:
            raise Misconfigured("the Secret of secretRef does not exist; create it in the pool namespace")

        async def build() -> Driver:
            return (self._kind or driver_for(self.spec.driver))(self.spec, secret)

        driver = await self._call(build, OPEN_TIMEOUT)
        driver.give_way = self._give_way
        try:
            await self._call(driver.open, max(OPEN_TIMEOUT, seconds(self.spec.timeout)))
        except DeviceError:
            await self._close(driver)
            raise
        self._driver = driver
        return driver

    async def _close(self, driver: Driver) -> None:
        refused, self._refused = self._refused, None
        with suppress(DeviceError):
            await self._call(driver.close, CLOSE_TIMEOUT)
        self._refused = refused

    def _fault(self, error: DeviceError) -> Fault:
        # A third-party driver may quote credentials in its errors, so redact them.
        hidden = (value for key, value in (self.secret or {}).items() if key not in ("username", "ca.crt"))
        return Fault(error.reason, tail(str(error).encode(errors="replace"), hidden))


def credentials(values: Mapping[str, bytes | None]) -> dict[str, str]:
    """A Secret's values as text, without the newline that an editor adds to a file."""
    return {key: decode(value or b"", "replace").rstrip("\r\n") for key, value in values.items()}


def secret_of(device: PowerDevice, secret: Secret | None) -> dict[str, str] | None:
    """What a `DeviceClient` takes. `secret` is the one that the device names, if that exists."""
    if secret is None:
        return None if device.spec.secret_ref else {}
    return credentials({key: secret.value(key) for key in secret.data})


def _state(result: Reading | Fault) -> bool | str | None:
    return "fault" if isinstance(result, Fault) else result.on


def _is_sound(answer: object, cuts: bool) -> bool:
    return isinstance(answer, Reading) and (isinstance(answer.on, bool) or not cuts)
