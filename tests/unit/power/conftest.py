import pytest
from aiohttp import web

from kpssh.api.power import PowerDeviceSpec
from kpssh.power import device as device_module
from kpssh.power import wiring
from kpssh.power.device import DeviceClient
from kpssh.power.drivers import driver_for, unifi
from kpssh.power.drivers.base import Outlet


class Bench:
    """A device, driven as the power process drives it."""

    def __init__(self, secret, spec):
        timing = {"stagger": "0s", "settleTimeout": "0s", "timeout": "30s"}
        self.client = DeviceClient(PowerDeviceSpec.model_validate(timing | spec), secret)

    def outlet(self, text):
        return Outlet(wiring.plug(self.client.spec, str(text)).outlet, "rpi-1")

    async def read(self, outlet):
        return await self.client.read(self.outlet(outlet))

    async def switch(self, outlet, on, confirm=None):
        async def allow():
            pass

        return await self.client.switch(self.outlet(outlet), on, confirm or allow)


@pytest.fixture
async def bench(monkeypatch):
    monkeypatch.setattr(device_module, "RETRY_PAUSES", (0,))
    for name in ("unifi", "redfish"):
        monkeypatch.setattr(driver_for(name), "least_settle_timeout", 0)
    unifi._WRITES.clear()
    made = []

    def make(secret, **spec):
        made.append(Bench(secret, spec))
        return made[-1]

    yield make
    for each in made:
        await each.client.aclose()


@pytest.fixture
async def serve():
    runners = []

    async def start(plug, tls=None):
        runners.append(runner := web.AppRunner(plug.application(), shutdown_timeout=0.1))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        return f"127.0.0.1:{runner.addresses[0][1]}"

    yield start
    for runner in runners:
        await runner.cleanup()
