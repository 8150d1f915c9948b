"""kpssh's processes, started inside the lab for one test."""

import json
import math
import signal
import subprocess
import sys

from prometheus_client.parser import text_string_to_metric_families

from tests.support.api import eventually
from tests.support.forking import Forked

# No flag here shortens a delay that the product promises; these only keep the processes apart.
ENVIRONMENT = {"METRICS_PORT": "0", "HEALTH_PROBE_PORT": "0", "BIND_ADDRESS": "127.0.0.1"}
FAULTS = {"launcher": ("-m", "tests.support.faults")}


def children(pid):
    """The processes that `kpssh run` has started, by name."""
    listed = subprocess.run(["ps", "-o", "comm=,pid=", "--ppid", str(pid)], capture_output=True, text=True)
    rows = (line.split() for line in listed.stdout.splitlines())
    return {row[0].removeprefix("kpssh-"): int(row[-1]) for row in rows}


class Process:
    def __init__(self, lab, log, name, flags=(), env=None, launcher=(), prefix=(), forked=False):
        self.name, self.log, self._lab = name, log, lab
        env = {**ENVIRONMENT, **(env or {})}
        if forked and not (launcher or prefix):
            self.popen = Forked(lab, [name, *flags], env, log, log)
            return
        with log.open("wb") as output:
            argv = [*prefix, sys.executable, *(launcher or ("-m", "kpssh")), name, *flags]
            self.popen = lab.popen(argv, env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    @property
    def pid(self):
        return self.popen.pid

    @property
    def running(self):
        return self.popen.poll() is None

    def lines(self):
        """The log, parsed. What is not JSON becomes a line with a `traceback`."""
        whole = self.log.read_text().split("\n")[:-1]
        return [
            json.loads(line) if line.startswith("{") else {"message": "", "traceback": line} for line in whole
        ]

    def logged(self, text):
        return [line for line in self.lines() if text in line["message"]]

    def leases(self):
        """The Leases that it has taken, at any time."""
        return [line["lease"] for line in self.logged("took the lease")]

    def http(self, path):
        """The status and the body."""
        port = eventually(lambda: self.logged("listening"))[0]["ports"][0]
        argv = ["curl", "-s", "-w", "\n%{http_code}", f"http://127.0.0.1:{port}{path}"]
        reply = self._lab.run(argv, timeout=60).stdout
        body, _, status = reply.rpartition("\n")
        return int(status), body

    def wait_ready(self):
        eventually(lambda: self.http("/readyz")[0] == 200)
        return self

    def samples(self):
        return [
            sample
            for family in text_string_to_metric_families(self.http("/metrics")[1])
            for sample in family.samples
        ]

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        return sum(
            each.value
            for each in self.samples()
            if each.name == name and labels.items() <= each.labels.items()
        )

    def wait_metric(self, name, value, **labels):
        """A process learns of a change from its watch, which may be after the test has read it."""

        def reached():
            found = self.metric(name, **labels)
            assert math.isclose(found, value), (name, labels, found)
            return True

        eventually(reached, every=0.1)

    def signal(self, number):
        self.popen.send_signal(number)

    def stop(self):
        """SIGTERM. Returns the exit status."""
        self.signal(signal.SIGTERM)
        return self.popen.wait(20)

    def kill(self):
        self.popen.kill()
        self.popen.wait()
