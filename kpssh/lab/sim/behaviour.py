"""What a simulated host is, and how it misbehaves. SimControl describes each field."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from kpssh.api.profile import PhaseName
from kpssh.lab.sim.control import MEMORY, SimError


class Behaviour(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    fail: dict[PhaseName, str] = {}
    fail_status: int = 1
    half_fail: bool = False
    delay: dict[PhaseName, float] = {}
    hold: list[PhaseName] = []

    silent: bool = False
    ssh_partitioned: bool = False
    api_partitioned: bool = False
    changed_host_key: bool = False
    rejects_key: bool = False
    sudo_password: bool = False
    allowed_signers: list[str] = []
    old_shim: bool = False

    update_needs_reboot: bool = False
    boot_delay: float = 0
    halt_delay: float = 0.1
    never_boots: bool = False
    restarts_instead_of_halting: bool = False

    cpus: int = 1
    memory: int = MEMORY
    arch: str = "amd64"
    logins: int = 0
    work: list[Literal["LoggedIn", "Inhibited", "PackageManager"]] = []
    machine: str | None = None
    memory_cgroup: bool = True
    clock_skew: float = 0
    foreign_kubelet: str | None = None
    foreign_server: str | None = None

    registers: bool = True
    ready: bool = True
    node_name: str | None = None
    allocatable: dict[str, str] = {}
    extended: dict[str, str] = {}
    conditions: dict[str, str] = {}
    certificate: str = ""
    pods_start: bool = True
    pods_terminate: bool = True

    @property
    def answers_ssh(self) -> bool:
        return not (self.silent or self.ssh_partitioned)

    @property
    def reaches_api(self) -> bool:
        return not (self.silent or self.api_partitioned)

    def but(self, changes: dict[str, Any]) -> "Behaviour":
        try:
            return Behaviour.model_validate({**self.model_dump(), **changes})
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise SimError(f"behaviour {where}: {first['msg']}; SimControl lists the behaviours") from None
