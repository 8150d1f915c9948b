"""The settings of a process. Each is a flag and, in upper case, an environment variable."""

import os
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from kpssh.api import names
from kpssh.api.base import Name, describe
from kpssh.api.errors import KpsshError
from kpssh.api.values.duration import seconds

Seconds = Annotated[float, BeforeValidator(lambda value: seconds(value) if isinstance(value, str) else value)]
ListenPort = Annotated[int, Field(ge=0, le=65535)]
Level = Annotated[
    Literal["debug", "info", "warning", "error"],
    BeforeValidator(lambda value: {"warn": "warning"}.get(value.lower(), value.lower())),
]


class Settings(BaseModel):
    kubeconfig: str | None = None
    kube_context: str | None = None
    pool_namespace: Name = names.DEFAULT_NAMESPACE
    segment: Annotated[str, Field(pattern=r"^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$")] = ""
    log_level: Level = "info"
    bind_address: Annotated[str | None, BeforeValidator(lambda value: None if value == "*" else value)] = None
    metrics_port: ListenPort = 8080
    health_probe_port: ListenPort = 8081
    leader_election_name: Name = "kpssh"
    lease_duration: Annotated[Seconds, Field(ge=2)] = 10
    probe_interval: Annotated[Seconds, Field(gt=0)] = 30
    probe_timeout: Annotated[Seconds, Field(gt=0)] = 10
    batch_idle_duration: Seconds = 0.15
    batch_max_duration: Seconds = 5
    registration_timeout: Seconds = 240
    repair_after: Seconds = 600
    usage_window: Annotated[Seconds, Field(ge=5)] = 300
    webhook_port: ListenPort = 8082
    webhook_secret: Name = "kpssh-webhook"

    @classmethod
    def load(cls, **flags: Any) -> "Settings":
        """Flags that were given outrank the environment."""
        values = {name: value for name in cls.model_fields if (value := os.environ.get(name.upper()))}
        try:
            return cls(**values | {name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            raise KpsshError(f"bad setting: {describe(error)}") from None

    def lease_name(self, role: str, segment: str = "") -> str:
        return f"{self.leader_election_name}-{role}" + (f".{segment}" if segment else "")
