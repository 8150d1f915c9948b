"""The dashboard's server."""

import aiohttp
import pytest

from kpssh.api.errors import KpsshError
from kpssh.console.dashboard.server import listening


async def feed(host):
    return {"hosts": ["private"]}


@pytest.mark.parametrize(
    ("method", "path", "host", "status"),
    [
        ("GET", "fleet.json", "localhost:9000", 200),
        ("GET", "fleet.json", "[::1]", 200),
        ("GET", "fleet.json", "rebound.example:8780", 403),
        ("GET", "fleet.json", "localhost.example", 403),
        ("GET", "..%2Fserver.py", "localhost", 404),
        ("POST", "fleet.json", "localhost", 405),
    ],
)
async def test_only_a_local_name_may_read_and_nobody_may_write(method, path, host, status):
    async with (
        listening(feed, 0) as url,
        aiohttp.request(method, url + path, headers={"Host": host}) as reply,
    ):
        assert url.startswith("http://127.0.0.1:")
        assert (reply.status, "private" in await reply.text()) == (status, status == 200)


async def test_the_page_may_load_nothing_from_elsewhere_and_a_busy_port_is_named():
    async with listening(feed, 0) as url, aiohttp.request("GET", url) as reply:
        policy = reply.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy and "http" not in policy
        with pytest.raises(KpsshError, match="--port"):
            async with listening(feed, reply.url.port):
                pass
