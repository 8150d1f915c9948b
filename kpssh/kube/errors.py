"""Why a request to the API server failed."""

import re

from kpssh.api.errors import KpsshError


class ApiError(KpsshError):
    """`status` is the HTTP status, or 0 if no reply came, in which case the request may still have acted."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_outage(self) -> bool:
        """Whether every request would fail alike. The transport has logged that, so nobody else does."""
        return self.status in (0, 401, 502)

    @property
    def lacks_right(self) -> bool:
        """Whether RBAC refused. Only the text tells that from a refusal by a policy or a quota."""
        return self.status == 403 and bool(re.search(r" cannot \w+ resource ", str(self)))


class Interrupted(ApiError):
    """The reply began, and then the connection broke or fell silent."""


class NotFound(ApiError):
    """The object, or its whole kind, does not exist."""


class Conflict(ApiError):
    """A precondition failed: the object changed or was replaced since it was read, or exists already."""


class InvalidObject(KpsshError):
    """The object exists but fails validation. Callers must not treat it as absent."""


class NoKubeconfig(KpsshError):
    """None of the kubeconfig files exists."""


class NotLeader(KpsshError):
    """The lease may have lapsed, so the write was not sent."""
