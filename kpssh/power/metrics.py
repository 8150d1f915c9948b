"""Watts, and the energy that sleeping saves."""

import math
from collections import Counter as Tally
from collections.abc import Callable, Iterator
from itertools import product
from statistics import median_low

from prometheus_client import Counter, Histogram, Metric
from prometheus_client.core import GaugeMetricFamily

from kpssh.api.conditions import READY
from kpssh.api.host import SSHHost
from kpssh.api.power import Draw, PowerDevice, PowerState, PowerStep
from kpssh.api.values.clock import monotonic
from kpssh.fleet.history.savings import saved_watts
from kpssh.power.drivers.base import Reading
from kpssh.power.outlets import Sample

_IDLE_READINGS = 100
SWITCHES = Counter("kpssh_power_switches", "Commands sent to outlets.", ["device", "action", "outcome"])
SAVED = Counter("kpssh_power_energy_saved_joules", "Idle draw, times the time spent off.", ["device"])
BOOT = Histogram(
    "kpssh_power_boot_duration_seconds",
    "From switching an outlet on to the host's first answer.",
    buckets=(2, 5, 10, 20, 30, 45, 60, 120, 300),
)


def start_device_series(device: str) -> None:
    SAVED.labels(device)
    for action, outcome in product(("on", "off"), ("success", "error")):
        SWITCHES.labels(device, action, outcome)


class EnergyMeter:
    def __init__(self, hosts: Callable[[], list[SSHHost]], devices: Callable[[], list[PowerDevice]]) -> None:
        self._hosts, self._devices = hosts, devices
        self._draw: dict[str, float | None] = {}
        # The latest idle readings of each host, with the boot that they were taken in.
        self._idle: dict[str, tuple[str | None, list[float]]] = {}
        self._off_at: dict[str, float] = {}

    def observe(self, host: SSHHost | None, sample: Sample | None) -> None:
        """Called at each poll. Only time between two polls that both found the host off counts as saved."""
        if host is None or host.spec.power is None:
            return
        reading, state = _reading(sample), _state(host)
        self._draw[host.name] = reading.watts if reading else None
        if state is PowerState.ON:
            self.learn_idle(host, sample)
        last, now = self._off_at.pop(host.name, None), monotonic()
        if reading and not reading.on and state is PowerState.OFF:
            self._off_at[host.name] = now
            SAVED.labels(host.spec.power.device_ref.name).inc(
                (saved_watts(host).watts or 0) * (now - (last or now))
            )

    def learn_idle(self, host: SSHHost, sample: Sample | None) -> None:
        """Keeps the draw of an unclaimed host. The sample must be from while it was running."""
        reading = _reading(sample)
        if reading and reading.watts and not host.status.claim_ref:
            boot, earlier = self._idle.get(host.name, (None, []))
            kept = earlier[-_IDLE_READINGS:] if boot == host.status.observed_boot_id else []
            self._idle[host.name] = host.status.observed_boot_id, [*kept, reading.watts]

    def news(self, host: SSHHost) -> Draw | None:
        """The draw to store in the status, if the stored one is off by more than 5%."""
        known, power = host.status.draw or Draw(), host.status.power
        idle = median_low(self._idle[host.name][1]) if host.name in self._idle else None
        is_off = power is not None and power.step is PowerStep.OFF and host.name in self._off_at
        found = {"idle_watts": idle, "standby_watts": self._draw.get(host.name) if is_off else None}
        changes = {
            key: round(watts, 2)
            for key, watts in found.items()
            if watts is not None
            and not math.isclose(watts, getattr(known, key) or 0, rel_tol=0.05, abs_tol=0.1)
        }
        return known.but(**changes) if changes else None

    def collect(self) -> Iterator[Metric]:
        labels = ["host", "device"]
        draw = GaugeMetricFamily("kpssh_power_watts", "What a metered outlet draws.", labels=labels)
        saved = GaugeMetricFamily(
            "kpssh_power_saved_watts",
            "The idle draw of a host that is off, less its standby draw.",
            labels=labels,
        )
        each = GaugeMetricFamily(
            "kpssh_host_power_state", "1 for each host, with its power state.", labels=[*labels, "state"]
        )
        tally: Tally[PowerState] = Tally()
        for host in self._hosts():
            if power := host.spec.power:
                tally[_state(host)] += 1
                each.add_metric([host.name, power.device_ref.name, _state(host)], 1)
                if (watts := self._draw.get(host.name)) is not None:
                    draw.add_metric([host.name, power.device_ref.name], watts)
                if (saving := saved_watts(host)).asleep:
                    saved.add_metric([host.name, power.device_ref.name], saving.watts or 0)
        states = GaugeMetricFamily("kpssh_power_hosts", "Hosts with an outlet, by state.", labels=["state"])
        for state in PowerState:
            states.add_metric([state], tally[state])
        ready = GaugeMetricFamily("kpssh_power_device_ready", "0 while a device fails.", labels=["device"])
        for device in self._devices():
            condition = device.status.condition(READY)
            ready.add_metric([device.name], not condition or condition.status != "False")
        yield from (draw, saved, each, states, ready)


def _reading(sample: Sample | None) -> Reading | None:
    return sample.result if sample and isinstance(sample.result, Reading) else None


def _state(host: SSHHost) -> PowerState:
    return host.status.power.state if host.status.power else PowerState.UNKNOWN
