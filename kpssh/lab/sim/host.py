"""A simulated machine: its power, its kubelet and what its disk remembers."""

import asyncio
import uuid
from collections.abc import Callable, Coroutine
from typing import Any

from kpssh.api.values.clock import monotonic
from kpssh.lab.sim.api import Api
from kpssh.lab.sim.behaviour import Behaviour
from kpssh.lab.sim.control import SimError
from kpssh.lab.sim.kubelet import SimulatedKubelet
from kpssh.lab.sim.objects import KubeletConfig
from kpssh.lab.sim.pods import Pods


class Host:
    """A simulated machine, which starts without power. `on_change` notifies its sshd."""

    def __init__(
        self, name: str, behaviour: Behaviour, api: Api, pods: Pods, record: Callable[..., None]
    ) -> None:
        self.name, self.behaviour, self.record = name, behaviour, record
        self.api, self._pods = api, pods
        self.on_change: Callable[[], None] = lambda: None
        self.changed = asyncio.Event()
        self.powered = self.halted = self.up = self.stopping = False
        self.boot_id = ""
        self.booted = 0.0
        self.loads = 0
        self.lock = asyncio.Lock()
        self.phase: str | None = None
        self.kubelet: SimulatedKubelet | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        # On its disk.
        self.epochs: dict[str, int] = {}
        self.last_phase = ""
        self.updated_in = ""  # the boot in which an update asked for a reboot
        self.installed = False
        self.config: KubeletConfig | None = None
        self.kubelet_enabled = False
        self.unit = "kubelet"

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs `work` until it ends or the host goes down, whatever becomes of any connection."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def behave(self, behaviour: Behaviour) -> None:
        self.behaviour = behaviour
        self.changed.set()
        self.changed.clear()
        if self.kubelet:
            self.kubelet.poke()
        self.on_change()

    def power_on(self) -> None:
        if not self.powered:
            self.powered = True
            self.record("power_on")
            self._boot()

    def cut(self) -> None:
        if self.powered:
            running = self.kubelet is not None
            self.record("cut", halted=self.halted, up=self.up, kubelet_running=running, phase=self.phase)
            self.go_down()
            self.powered = False

    def reboot(self) -> None:
        if not self.powered:
            raise SimError(f"{self.name} has no power: boot it")
        self.record("reboot")
        self.go_down()
        self._boot()

    def shut_down(self, restart: bool) -> None:
        async def finish() -> None:
            await asyncio.sleep(self.behaviour.halt_delay)
            if restart or self.behaviour.restarts_instead_of_halting:
                self.reboot()
            else:
                self.go_down()
                self.halted = True
                self.record("halt")

        self.stopping = True
        self.spawn(finish())

    def go_down(self) -> None:
        self.stop_kubelet()
        self.up = self.stopping = self.halted = False
        for task in self._tasks:
            task.cancel()
        self.on_change()

    def _boot(self) -> None:
        async def later() -> None:
            await asyncio.sleep(self.behaviour.boot_delay)
            self.come_up()

        if self.behaviour.never_boots:
            return
        if self.behaviour.boot_delay:
            self.spawn(later())
        else:
            self.come_up()

    def come_up(self) -> None:
        self.powered = self.up = True
        self.boot_id = str(uuid.uuid4())
        self.booted = monotonic()
        self.record("boot", boot_id=self.boot_id)
        if self.kubelet_enabled:
            self.enable_kubelet()
        self.on_change()

    def enable_kubelet(self) -> None:
        if not (self.up and self.config):
            raise SimError(f"{self.name} has no kubelet to start: it must be up, and have joined once")
        self.stop_kubelet()
        self.kubelet_enabled = True
        self.record("kubelet_start", node_name=self.config.node_name, provider_id=self.config.provider_id)
        self.kubelet = SimulatedKubelet(
            self.api, self._pods, self.config, self.boot_id, lambda: self.behaviour, self.record
        )

    def join_by_hand(self, address: str, unit: str, provider_id: str) -> None:
        self.unit = unit
        self.config = KubeletConfig(self.name, provider_id, {"KPSSH_NODE_ADDRESS": address}, certified=True)
        self.enable_kubelet()

    def stop_kubelet(self) -> None:
        if self.kubelet and self.config:
            self.kubelet.stop()
            self.kubelet = None
            self.record("kubelet_stop", node_name=self.config.node_name, provider_id=self.config.provider_id)

    def disable_kubelet(self) -> None:
        self.stop_kubelet()
        self.kubelet_enabled = False

    def state(self) -> dict[str, Any]:
        plain = ("powered", "halted", "up", "boot_id", "phase", "epochs", "installed", "kubelet_enabled")
        return {
            **{name: getattr(self, name) for name in plain},
            "loaded": self.loads > 0,
            "kubelet_running": self.kubelet is not None,
            "registered": bool(self.kubelet and self.kubelet.uid),
            "node_name": self.config and self.config.node_name,
            "provider_id": self.config and self.config.provider_id,
            "behaviour": self.behaviour.model_dump(),
        }
