"""What the HTTP drivers share: one session a device, bounded replies, and errors that quote nothing."""

import os
from base64 import b64encode
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import aiohttp
from yarl import URL

from kpssh.api.base import Json
from kpssh.api.power import PowerDeviceSpec
from kpssh.power.drivers.base import (
    AccessDenied,
    DeviceUnreachable,
    Driver,
    GarbledReply,
    LoginRefused,
    Misconfigured,
    NotDelivered,
    UnknownOutlet,
)
from kpssh.power.drivers.replies import as_object
from kpssh.power.drivers.tls import tls_context


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class WebDriver(Driver):
    scheme: ClassVar[str] = "http"
    """Of an address that names none."""
    longest_reply: ClassVar[int] = 256 * 1024
    session: aiohttp.ClientSession | None = None

    @classmethod
    def endpoint(cls, spec: PowerDeviceSpec) -> str:
        return str(cls.url(spec)).rstrip("/")

    @classmethod
    def url(cls, spec: PowerDeviceSpec) -> URL:
        url = _url(spec.address if "://" in spec.address else f"{cls.scheme}://{spec.address}")
        if spec.fingerprint and url.scheme != "https":
            raise Misconfigured(
                "a fingerprint needs an address that starts with https://; `--fingerprint none` drops it"
            )
        return url

    async def open(self) -> None:
        pin = self.spec.fingerprint
        trust = aiohttp.Fingerprint(bytes.fromhex(pin.replace(":", ""))) if pin else tls_context(self.secret)
        # A plug has room for very few sockets, and drops idle ones without a word.
        connector = aiohttp.TCPConnector(ssl=trust or True, force_close=True)
        # "Unsafe" lets a device that is known by its IP address set cookies.
        self.session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.CookieJar(unsafe=True))

    async def close(self) -> None:
        if self.session:
            await self.session.close()

    async def exchange(self, method: str, path: str, **options: Any) -> Reply:
        """The reply, whatever its status."""
        assert self.session
        base = self.url(self.spec)
        url, where = base / path if path else base, base.origin()
        try:
            # A redirect could carry the credentials, or the command, to some other machine.
            async with self.session.request(method, url, allow_redirects=False, **options) as response:
                body = b""
                while chunk := await response.content.read(self.longest_reply):
                    if len(body := body + chunk) > self.longest_reply:
                        most = f"{self.longest_reply // 1024} KiB"
                        raise GarbledReply(f"{where} sent more than {most}; check address and driver")
                return Reply(response.status, response.headers, body)
        except aiohttp.ServerFingerprintMismatch:
            fix = "if you have replaced it, run `kpssh device add` again"
            raise Misconfigured(f"the certificate of {where} is not the pinned one; {fix}") from None
        except aiohttp.ClientSSLError:
            fix = "check the URL, and pin its certificate with `kpssh device add` or put ca.crt in the Secret"
            raise Misconfigured(f"TLS to {where} failed; {fix}") from None
        except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError) as error:
            code = getattr(error, "errno", None) or 0
            cause = os.strerror(code) if code > 0 else type(error).__name__
            kind = NotDelivered if isinstance(error, aiohttp.ClientConnectorError) else DeviceUnreachable
            raise kind(f"{where} does not answer ({cause}); check its address") from None
        except aiohttp.ClientError:
            raise GarbledReply(f"{where} does not speak HTTP as expected; check address and driver") from None

    def body_of(self, reply: Reply) -> bytes:
        """Raises unless the request succeeded."""
        status, url = reply.status, self.url(self.spec)
        answer = f"{url.origin()} answered HTTP {status}"
        if status in (401, 403):
            kind = LoginRefused if status == 401 else AccessDenied
            raise kind(f"{answer}; check the credentials in the Secret")
        if status == 404:
            raise UnknownOutlet(f"{answer}; check the outlet, and the device's address and driver")
        if status == 429 or status >= 500:
            raise (NotDelivered if status == 429 else DeviceUnreachable)(f"{answer}; it is busy or failing")
        if url.scheme == "http" and reply.headers.get("Location", "").startswith("https:"):
            raise Misconfigured(f"{answer}, as it wants HTTPS; start its address with https://")
        if not 200 <= status < 300:
            raise GarbledReply(f"{answer}; check address and driver")
        return reply.body

    async def request(self, method: str, path: str, **options: Any) -> bytes:
        return self.body_of(await self.exchange(method, path, **options))

    async def fetch(self, method: str, path: str, **options: Any) -> Json:
        """A reply that must be a JSON object."""
        return as_object(await self.request(method, path, **options))

    def basic_auth(self, user: str = "admin") -> dict[str, str]:
        if not (password := self.secret.get("password")):
            return {}
        login = f"{self.secret.get('username', user)}:{password}"
        return {"Authorization": f"Basic {b64encode(login.encode()).decode()}"}


def _url(address: str) -> URL:
    try:
        url = URL(address)
        if url.scheme in ("http", "https") and url.host and url.port and not (url.user or url.password):
            return url
    except ValueError:
        pass
    raise Misconfigured("address must be a host, or an http or https URL with no login in it")
