"""The real Apprise, against a service on loopback."""

import asyncio
import base64

import pytest
from aiohttp import web

from kpssh.api.core import Secret
from kpssh.fleet import notifications


@pytest.fixture
async def service():
    got = []

    async def receive(request):
        got.append(await request.json())
        await asyncio.sleep(30 if request.path == "/hang" else 0)
        return web.Response(status=500 if request.path == "/fail" else 200)

    app = web.Application()
    app.router.add_post("/{path}", receive)
    await (runner := web.AppRunner(app, shutdown_timeout=0.1, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"json://user:hunter2@127.0.0.1:{runner.addresses[0][1]}", got
    await runner.cleanup()


async def test_text_stays_text_and_no_failure_shows_the_url(service, capfd):
    url, got = service
    body = "pi@host said <b>$(id)</b> \\n @everyone <!channel>"
    urls = (f"{url}/ok", f"{url}/fail", "hunter2")
    sent, failed, unknown = await asyncio.gather(
        *(notifications.send(each, "t", body, is_fault=True) for each in urls)
    )
    assert sent is None and "refused" in failed and "cannot read" in unknown
    assert got[0]["message"] == "pi@host said <b>$(id)</b> \\n @\u200beveryone <\u200b!channel>"
    assert "hunter2" not in repr([capfd.readouterr(), *(notifications.label(1, each) for each in urls)])


async def test_a_service_that_hangs_is_cut_off(service, monkeypatch):
    monkeypatch.setattr(notifications, "_LONGEST_SEND", 0.5)
    assert "did not answer" in await notifications.send(f"{service[0]}/hang", "t", "b", is_fault=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_urls_are_read_as_any_editor_saves_them(encoding):
    saved = base64.b64encode("json://a\r\n# off\r\n json://b \r\n".encode(encoding)).decode()
    secret = Secret.model_validate({"metadata": {"name": "s"}, "data": {"urls": saved}})
    assert notifications.urls_in(secret) == ["json://a", "json://b"]
