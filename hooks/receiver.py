#!/usr/bin/env python3
"""Receives the `webhook` driver's requests and runs a command for each. It needs only Python.

    SIGNING_SECRET=... receiver.py --listen 192.0.2.4 --port 8090 ./relay

runs `./relay on|off|status OUTLET HOST`. For `status` the command prints `on` or `off`.
"""

import argparse
import base64
import hmac
import json
import os
import re
import shutil
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOLERANCE = 300  # seconds by which a request's timestamp may differ from this clock
LONGEST_BODY = 4096
WORD = re.compile(r"\w[\w.:/-]{0,252}", re.ASCII)  # never an option, and nothing a shell would read


class Receiver(BaseHTTPRequestHandler):
    timeout = 10

    def do_POST(self):
        length = self.headers.get("content-length", "")
        if not re.fullmatch(r"[0-9]{1,9}", length) or int(length) > LONGEST_BODY:
            return self.reply(413, error="the body needs a length, of 4 KiB at most")
        body = self.rfile.read(int(length))
        if not self.is_signed(body):
            return self.reply(401, error="the signature is wrong, old or used")
        try:
            action, outlet, host = (json.loads(body)[key] for key in ("action", "outlet", "host"))
            valid = action in ("on", "off", "status") and WORD.fullmatch(outlet) and WORD.fullmatch(host)
        except (ValueError, KeyError, TypeError):
            valid = False
        return self.act(action, outlet, host) if valid else self.reply(400, error="not a power request")

    def is_signed(self, body):
        message_id, timestamp = self.headers.get("webhook-id", ""), self.headers.get("webhook-timestamp", "")
        if not re.fullmatch(r"[0-9]{1,12}", timestamp) or abs(time.time() - int(timestamp)) > TOLERANCE:
            return False
        digest = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
        offered = self.headers.get("webhook-signature", "").encode().split()
        if not any(hmac.compare_digest(each, b"v1," + base64.b64encode(digest)) for each in offered):
            return False
        # A recorded `off` must not work a second time.
        with lock:
            for old in [each for each, at in seen.items() if at < time.time() - TOLERANCE]:
                del seen[old]
            fresh, seen[message_id] = message_id not in seen, int(timestamp)
        return fresh

    def act(self, action, outlet, host):
        try:
            with lock:
                argv = [*args.command, action, outlet, host]
                said = subprocess.run(argv, stdout=subprocess.PIPE, timeout=30, check=True).stdout.strip()
        except (OSError, subprocess.SubprocessError) as error:
            self.log_error("%s", error)
            said = None
        if action == "status":
            # A 5xx would stop every outlet of the device, and this may be one mistyped outlet.
            return self.reply(200, powered={b"on": True, b"off": False}.get(said))
        if said is None:
            return self.reply(502, error="the command failed")
        return self.reply(200, powered=action == "on")

    def reply(self, status, **fields):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(fields).encode())


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--listen", default="127.0.0.1", metavar="ADDRESS")
parser.add_argument("--port", default=8090, type=int)
parser.add_argument("command", nargs="+")
args = parser.parse_args()
try:
    secret = os.environ.pop("SIGNING_SECRET", "").strip("\ufeff\r\n")
    key = base64.b64decode(secret.removeprefix("whsec_"), validate=True)
except ValueError:
    key = b""
if len(key) < 24:
    parser.error("set SIGNING_SECRET to the PowerDevice's signingSecret, from `openssl rand -base64 32`")
if not shutil.which(args.command[0]):
    parser.error(f"cannot run {args.command[0]}: check its path, and that it is executable")
seen, lock = {}, threading.Lock()
server = ThreadingHTTPServer((args.listen, args.port), Receiver)
print(f"listening on port {server.server_port}", flush=True)
server.serve_forever()
