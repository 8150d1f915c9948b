"""Remembers which images a host's pods have used. They are written once, as its claim ends."""

from kpssh.api.host import HostStatus
from kpssh.api.karpenter import NodeClaim
from kpssh.api.pod import Pod

_MOST = 32


class UsedImages:
    def __init__(self) -> None:
        self._by_claim: dict[str, list[str]] = {}

    def note(self, claim: NodeClaim, pod: Pod) -> None:
        if not pod.stays_with_node:
            self._by_claim[claim.uid] = _latest(pod.images, self._by_claim.get(claim.uid, []))

    def forget(self, claim: NodeClaim) -> None:
        self._by_claim.pop(claim.uid, None)

    def recorded(self, claim: NodeClaim, status: HostStatus) -> HostStatus:
        images = _latest(self._by_claim.get(claim.uid, []), list(status.images or ()))
        return status.but(images=tuple(images) or None)


def _latest(newer: list[str], older: list[str]) -> list[str]:
    return list(dict.fromkeys([*newer, *older]))[:_MOST]
