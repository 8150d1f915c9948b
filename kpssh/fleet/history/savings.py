"""What a host saves at this moment, compared with one that is always joined and on."""

from typing import NamedTuple

from kpssh.api import names
from kpssh.api.conditions import READY
from kpssh.api.host import ADOPTION_PENDING, ADOPTION_REFUSED, SSHHost
from kpssh.api.nodeclass import NodeClassSpec
from kpssh.api.power import PowerState, PowerStep
from kpssh.fleet.kubelets import ForeignKubelet
from kpssh.fleet.observation import IdentityConflict
from kpssh.fleet.runtime.caches import Caches
from kpssh.planner.rules.requirements import satisfies
from kpssh.planner.state.offers import Offer, billed_cpu, offer

_USUAL_PRICE = float(NodeClassSpec.model_fields["price_per_cpu_hour"].default)


class Saving(NamedTuple):
    asleep: bool = False
    watts: float | None = 0
    """None for a sleeper whose draw nobody has metered or declared."""
    metered: bool = False
    cpus: float = 0
    price_per_hour: float = 0
    """At the price that the planner uses."""
    cpu_money_per_hour: float = 0
    """`price_per_hour` if somebody really pays it, and otherwise 0."""


def saved_watts(host: SSHHost) -> Saving:
    """A sleeper saves its idle draw, less its standby draw. A meter's figures outrank declared ones."""
    spec, status, draw = host.spec.power, host.status.power, host.status.draw
    if not (spec and status and (status.step is PowerStep.OFF or status.state is PowerState.OFF)):
        return Saving()
    if host.status.claim_ref:
        return Saving()  # it has lost power
    if status.state is not PowerState.OFF:
        return Saving(asleep=True)  # during a fault, someone may have switched it on unseen
    idle = draw.idle_watts if draw and draw.idle_watts else spec.idle_watts
    # A plug cannot meter its own draw, so a reading of 0 does not outrank a declared figure.
    standby = (draw and draw.standby_watts) or spec.standby_watts or 0
    return Saving(True, None if idle is None else max(0, idle - standby), bool(draw and draw.idle_watts))


def saving(caches: Caches, host: SSHHost) -> Saving:
    saved = saved_watts(host)
    if caches.billed_nodes(host) or _may_be_another_node(host):
        return saved
    made = _offer(caches, host)
    price = made.price if made else 0
    money = price if made and _is_paid_for(made) else 0
    return saved._replace(cpus=billed_cpu(host) / 1000, price_per_hour=price, cpu_money_per_hour=money)


def host_price(caches: Caches, host: SSHHost) -> float:
    return made.price if (made := _offer(caches, host)) else 0


def _may_be_another_node(host: SSHHost) -> bool:
    ready = host.status.condition(READY)
    foreign = (ForeignKubelet.__name__, IdentityConflict.__name__, ADOPTION_PENDING, ADOPTION_REFUSED)
    return host.adopted or (ready is not None and ready.reason in foreign)


def _offer(caches: Caches, host: SSHHost) -> Offer | None:
    """The host in its claim's pool or, with no claim, in the cheapest pool that would take it."""
    claim = caches.claims.get(host.status.claim_ref.name) if host.status.claim_ref else None
    overlays, found = list(caches.overlays), []
    for node_class in caches.classes:
        if node_class.name == claim.class_name if claim else node_class.selects(host):
            pools = [pool for pool in caches.pools if pool.ours and pool.class_name == node_class.name]
            offers = [offer(host, node_class, pool, overlays) for pool in pools]
            fitting = [each for each in offers if _takes(each, claim.pool_name if claim else None)]
            found += fitting or [offer(host, node_class, None, overlays)]
    return min(found, key=lambda each: (each.pool is None, each.price), default=None)


def _takes(made: Offer, claimed_in: str | None) -> bool:
    assert made.pool
    # A requirement on a label that the host lacks is met by the pool's own choice.
    known = [each for each in made.pool.spec.template.spec.requirements if each.key in made.labels]
    return made.pool.name == claimed_in if claimed_in else satisfies(known, made.labels)


def _is_paid_for(made: Offer) -> bool:
    """The default price is EKS's. Elsewhere it only makes the planner prefer small hosts."""
    usual = billed_cpu(made.host) * _USUAL_PRICE / 1000
    return made.node_class.spec.join_profile_ref.name == names.NODEADM or abs(made.price - usual) > 1e-9
