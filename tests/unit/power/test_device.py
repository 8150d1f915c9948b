"""The layer above the drivers, on a clock that skips every wait."""

import asyncio

import pytest

from kpssh.api.power import PowerDeviceSpec
from kpssh.api.values.clock import monotonic
from kpssh.power.device import DeviceClient
from kpssh.power.drivers.base import (
    DeviceUnreachable,
    Driver,
    LoginRefused,
    NotDelivered,
    Outlet,
    Reading,
    UnknownOutlet,
)
from kpssh.power.outlets import Evidence
from kpssh.ssh import Facts
from tests.support.virtual import instantly

FACTS = Facts(4, 2**30, "arm64", "SHA256:x")
A, B, C = (Outlet(name, name) for name in "abc")
MANY = [Outlet(str(number), "") for number in range(96)]


class Strip(Driver):
    """It has only what a driver must have. A request takes half a second, and outlets start on."""

    async def read(self, outlet):
        await self.request("read", outlet.id)
        if outlet.id == "missing":
            raise UnknownOutlet("no such outlet")
        return Reading(self.states.get(outlet.id, True))

    async def switch(self, outlet, on):
        await self.request("on" if on else "off", outlet.id)
        self.states[outlet.id] = on

    async def request(self, *what):
        self.log.append(what)
        await asyncio.sleep(3600 if self.states.get("dead") else 0.5)


def strip(stagger="0s", **methods):
    kind = type("Kind", (Strip,), {"log": [], "states": {}, **methods})
    return DeviceClient(PowerDeviceSpec(driver="strip", address="bus", stagger=stagger), {}, kind), kind


async def allow():
    pass


@pytest.mark.parametrize("on", [True, False])
@instantly
async def test_a_slow_command_that_succeeds_is_sent_once(on):
    async def switch(self, outlet, on):
        self.log.append("command")
        asyncio.get_running_loop().call_later(8, self.states.update, {outlet.id: on})
        await asyncio.sleep(8)

    client, kind = strip(switch=switch, states={"a": not on})
    assert await client.switch(A, on, allow) is None
    assert kind.log.count("command") == 1 and client.sample("a").result.on is on


@pytest.mark.parametrize(("error", "least", "most"), [(DeviceUnreachable, 10, 12), (NotDelivered, 0, 1)])
@instantly
async def test_a_lost_command_is_confirmed_and_sent_again_once_it_cannot_have_acted(error, least, most):
    async def switch(self, outlet, on):
        if len(confirmed) == 1:
            raise error("lost")
        self.states[outlet.id] = on

    async def confirm():
        confirmed.append(monotonic())

    confirmed, (client, _) = [], strip(switch=switch)
    assert await client.switch(A, False, confirm) is None
    first, second = confirmed
    assert least <= second - first <= most


@instantly
async def test_a_command_is_not_repeated_while_its_outlet_cannot_be_read():
    client, kind = strip(states={"dead": True})
    assert (await client.switch(A, False, allow)).reason == "DeviceUnreachable"
    assert kind.log.count(("off", "a")) == 1


@pytest.mark.parametrize("error", [LookupError, TimeoutError, DeviceUnreachable])
@instantly
async def test_whatever_confirm_raises_calls_the_command_off(error):
    async def confirm():
        assert await client.read(A) == Reading(True)
        raise error("no")

    client, kind = strip()
    with pytest.raises(error):
        await client.switch(A, False, confirm)
    assert await client.read(B) == Reading(True)
    assert kind.log == [("read", "a"), ("read", "b")]


@instantly
async def test_a_wake_goes_first_then_a_cut_then_a_read_and_polls_go_last():
    client, kind = strip()
    polling = asyncio.create_task(client.poll(MANY))
    await asyncio.sleep(0.1)
    await asyncio.gather(client.read(C), client.switch(B, False, allow), client.switch(A, True, allow))
    assert kind.log[:4] == [("read", "0"), ("on", "a"), ("off", "b"), ("read", "c")]
    assert monotonic() <= 3
    await polling
    assert all(client.sample(each.id).result.on for each in MANY)


@instantly
async def test_a_caller_that_gives_up_leaves_the_line_free():
    client, _ = strip()
    holder, waiter, last = (asyncio.create_task(client.read(each)) for each in (A, B, C))
    await asyncio.sleep(0.1)
    holder.cancel()
    waiter.cancel()
    assert await last == Reading(True)


@instantly
async def test_a_poll_reads_in_bulk_and_singly_around_a_bad_outlet():
    async def read_many(self, outlets):
        await self.request("many")
        if any(each.id == "missing" for each in outlets):
            raise UnknownOutlet("one of them")
        return {each.id: Reading(False) for each in outlets}

    client, kind = strip(batch=48, read_many=read_many)
    await client.read(A)
    await client.poll([*MANY, Outlet("missing", ""), B])
    assert kind.log[1:] == [("many",)] * 3 + [("read", "missing"), ("read", "b")]
    assert [client.sample(each).result for each in ("95", "b")] == [Reading(False), Reading(True)]
    assert client.sample("missing").result.reason == "UnknownOutlet" and client.fault is None


@instantly
async def test_a_dead_device_ends_the_poll_and_voids_what_was_read():
    client, kind = strip()
    await client.read(A)
    kind.states["dead"] = True
    await client.poll(MANY)
    assert len(kind.log) == 4 and client.sample("a").result.reason == "DeviceUnreachable"
    kind.states["dead"] = False
    await client.read(B)
    assert client.fault is None and client.sample("a") is None


@instantly
async def test_a_sample_says_since_when_the_outlet_has_been_seen_so():
    client, kind = strip()
    for on in (True, False, False):
        kind.states["a"] = on
        await client.read(A)
    sample = client.sample("a")
    assert (sample.since, sample.began, sample.ended) == (1, 1, 1.5)
    await client.switch(A, False, allow)
    assert client.sample("a").since == 2.5


@instantly
async def test_a_driver_that_hangs_in_open_or_close_does_not_lock_its_device():
    async def hang(self):
        self.log.append("hang")
        await asyncio.Event().wait()

    client, kind = strip(open=hang, close=hang)
    assert (await client.read(A)).reason == "DeviceUnreachable"
    kind.open = Driver.open
    assert await client.read(A) == Reading(True)
    await client.aclose()
    assert kind.log.count("hang") == 3 and monotonic() < 60


@instantly
async def test_a_long_inquiry_outlasts_the_timeout_and_lets_others_through():
    async def identify(self, outlet, facts):
        for _ in range(40):
            await self.request("walk")
            await self.give_way()
        return Evidence(True)

    client, _ = strip(identify=identify)
    inquiry = asyncio.create_task(client.identify(A, FACTS))
    await asyncio.sleep(0.1)
    assert await client.switch(B, True, allow) is None
    assert monotonic() <= 2
    assert await inquiry == Evidence(True)


@instantly
async def test_a_driver_cannot_tell_by_default_and_a_silent_one_is_a_fault():
    async def identify(self, outlet, facts):
        await self.give_way()
        await asyncio.Event().wait()

    assert (await strip()[0].identify(A, FACTS)).agrees is None
    assert (await strip()[0].locate(FACTS)).agrees is None
    assert (await strip(identify=identify)[0].identify(A, FACTS)).reason == "DeviceUnreachable"


@instantly
async def test_a_login_that_is_refused_while_the_driver_opens_is_repeated_ever_more_rarely():
    async def refuse(self):
        self.log.append(monotonic())
        raise LoginRefused("wrong password")

    device, kind = strip(open=refuse)
    for _ in range(30):
        await device.read(A)
        await asyncio.sleep(61)
    first, second, third = kind.log
    assert 300 <= second - first < (third - second) / 3
