"""Headless Chromium, driven by its DevTools protocol on a pipe, which reaches into the lab."""

import base64
import itertools
import json
import os
import select
import shutil
import signal
import subprocess

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--hide-scrollbars", "--remote-debugging-pipe"),
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


class Browser:
    def __init__(self, directory, popen=subprocess.Popen):
        # Chromium wants the pipe as descriptors 3 and 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "-"]
        argv = [*shell, CHROMIUM, *FLAGS, f"--user-data-dir={directory}", "about:blank"]
        self._process = popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        self._ids, self._buffer, self._session = itertools.count(1), b"", {}
        self.events = []
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = {
            "sessionId": self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]
        }
        for domain in ("Network", "Log", "Runtime"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        number = next(self._ids)
        request = {"id": number, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while True:
            while b"\0" not in self._buffer:
                assert select.select([self._process.stdout], [], [], 60)[0], f"no answer to {method}"
                more = self._process.stdout.read1(2**20)
                assert more, "Chromium has ended"
                self._buffer += more
            line, _, self._buffer = self._buffer.partition(b"\0")
            if (message := json.loads(line)).get("id") == number:
                assert "error" not in message, message
                return message["result"]
            self.events.append(message)

    def evaluate(self, expression):
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => e.innerText)")

    def press(self, *keys):
        for key in keys:
            code = {"Tab": 9, "Enter": 13, "Escape": 27}[key]
            for kind in ("keyDown", "keyUp"):
                text = "\r" if key == "Enter" else ""
                self.call("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=code, text=text)

    def emulate(self, width, height, scheme="light", scale=1):
        metrics = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **metrics)
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def screenshot(self, path):
        width, height = self.evaluate("[innerWidth, document.body.offsetHeight]")
        clip = {"x": 0, "y": 0, "width": width, "height": height, "scale": 1}
        shot = self.call("Page.captureScreenshot", captureBeyondViewport=True, clip=clip)
        path.write_bytes(base64.b64decode(shot["data"]))

    def _seen(self, method):
        return [each["params"] for each in self.events if each.get("method") == method]

    def requests(self):
        return {each["request"]["url"] for each in self._seen("Network.requestWillBeSent")}

    def complaints(self):
        """Exceptions, failed requests and breaches of the page's policy."""
        logged = [each["entry"] for each in self._seen("Log.entryAdded")]
        return [each for each in logged if each["level"] == "error"] + self._seen("Runtime.exceptionThrown")

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate(timeout=30)
