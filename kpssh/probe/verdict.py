"""Pure functions that turn what a probe observed into the host's next status."""

from datetime import datetime
from zlib import crc32

from kpssh.api import attribution, transitions
from kpssh.api.conditions import IN_PERSONAL_USE, READY
from kpssh.api.core import Node
from kpssh.api.host import SHIM_OUTDATED, ZOMBIE, HostState, HostStatus, SSHHost
from kpssh.api.values.backoff import UNFIT
from kpssh.api.values.quantity import amounts, format_amount, quantities
from kpssh.fleet.observation import MOST_SKEW, Observation, Presence, Verdict, judge, with_identity
from kpssh.ssh import Facts, SSHError, Work

CAPACITY_DRIFT = "CapacityDrift"
# How often an unchanged status is rewritten. A thousand idle hosts cost under two writes a second.
REFRESH_SECONDS = 600


def basis(host: SSHHost) -> object:
    """The fields that a probe's result depends on. If one changes during the probe, the result is dropped."""
    status = host.status
    power = status.power.state if status.power else None
    return (
        host.uid,
        host.metadata.generation,
        host.parked,
        status.state,
        status.epoch,
        status.host_key_fingerprint,
        status.identity,
        power,
    )


def from_watches(host: SSHHost, nodes: list[Node], now: datetime) -> HostStatus:
    """The status changes that need no SSH: parking, and the Zombie condition. It never admits a host."""
    marked = host.but(status=_with_zombie(host, nodes, now))
    if host.parked:
        # A parked host is not probed, so nothing would notice that the person has gone.
        marked = marked.but(status=marked.status.without_condition(IN_PERSONAL_USE))
    settled = transitions.settle(marked, now)
    if settled.state == HostState.MAINTENANCE:
        # A sleeping host is not probed, so acknowledge the edit here, or `helm --wait` would never end.
        return settled.but(observed_generation=host.metadata.generation)
    admits = settled.state == HostState.AVAILABLE and host.state != HostState.AVAILABLE
    return marked.status if admits else settled


def from_probe(
    host: SSHHost, result: Facts | SSHError, nodes: list[Node], now: datetime, namesake: Node | None = None
) -> HostStatus:
    """`from_observation` for a host with no peers, as `host add` probes it before it is registered."""
    if isinstance(result, SSHError):
        seen = Observation(result.presence, 0, 0, error=result)
    else:
        seen = Observation(Presence.LOGGED_IN, 0, 0, result)
    return from_observation(host, seen, judge(host, seen, nodes, (), namesake), nodes, now)


def from_observation(
    host: SSHHost, seen: Observation, verdict: Verdict, nodes: list[Node], now: datetime
) -> HostStatus:
    """`nodes` are all the Nodes that may belong to the host, whether or not kpssh joined them."""
    generation = host.metadata.generation
    host = host.but(status=_with_zombie(host, nodes, now).but(observed_generation=generation))
    status = with_identity(host, seen).but(last_probe_error=str(seen.error) if seen.error else None)
    if seen.facts and not status.stranger:
        status = _with_facts(host.but(status=status), seen.facts, now)
    status = _with_work(status, tuple(each for each in verdict.work if not each.is_phase), now)
    fault = None
    if error := verdict.conflict or seen.error:
        fault = (error.reason, str(error))
    elif seen.facts:
        fault = _unfit(host, seen.facts, verdict, now)
    reason, message = fault or ("Probed", "")
    status = status.with_condition(READY, fault is None, now, reason, message, generation)
    return transitions.settle(host.but(status=status), now)


def stamped(host: SSHHost, new: HostStatus, now: datetime) -> HostStatus:
    return new.but(last_probe_time=now) if new != host.status or _refresh_is_due(host, now) else host.status


def _refresh_is_due(host: SSHHost, now: datetime) -> bool:
    """Each host has its own offset in the period, so hosts admitted together are not written together."""
    if (last := host.status.last_probe_time) is None:
        return True
    offset = crc32(host.name.encode())
    earliest = last.timestamp() + REFRESH_SECONDS / 2
    return (now.timestamp() + offset) // REFRESH_SECONDS > (earliest + offset) // REFRESH_SECONDS


def _with_zombie(host: SSHHost, nodes: list[Node], now: datetime) -> HostStatus:
    if found := attribution.zombie(host, [node for node in nodes if attribution.is_ours(node, host)]):
        return host.status.with_condition(ZOMBIE, True, now, *found)
    if host.status.condition(ZOMBIE):
        return host.status.with_condition(ZOMBIE, False, now, "Clean")
    return host.status


def _with_work(status: HostStatus, work: tuple[Work, ...], now: datetime) -> HostStatus:
    if not work:
        return status.without_condition(IN_PERSONAL_USE)
    return status.with_condition(IN_PERSONAL_USE, True, now, work[0].kind, "; ".join(w.holder for w in work))


def _with_facts(host: SSHHost, facts: Facts, now: datetime) -> HostStatus:
    found = {"cpu": facts.cpus * 1000, "memory": facts.memory}
    if facts.disk:
        found["ephemeral-storage"] = facts.disk
    status = host.status.pinning(facts.fingerprint).but(
        observed_capacity=quantities(found),
        observed_arch=facts.arch,
        certificate_due_time=_renewal_due(facts) if host.adopted else None,
        # Forget the learned allocatable when the capacity changes, as after a memory upgrade.
        learned=host.status.learned if host.status.observed_capacity in (None, quantities(found)) else None,
    )
    if host.spec.exec_mode == "Verified" and facts.reboot_required is None:
        message = (
            "its shim cannot run `fetch` or `maintain`; run the script of `kpssh host harden` there again"
        )
        status = status.with_condition(SHIM_OUTDATED, True, now, message=message)
    else:
        status = status.without_condition(SHIM_OUTDATED)
    declared = amounts(host.spec.capacity or {})
    short = [
        f"{resource} {format_amount(resource, has)} of {format_amount(resource, declared[resource])}"
        for resource, has in found.items()
        if has < declared.get(resource, 0)
    ]
    if not short:
        return status.without_condition(CAPACITY_DRIFT)
    message = f"the host has less than spec.capacity declares: {', '.join(short)}; lower it, or remove it"
    return status.with_condition(CAPACITY_DRIFT, True, now, "BelowDeclared", message)


def _renewal_due(facts: Facts) -> datetime | None:
    """A running kubelet renews its certificate after 70 to 90% of its life."""
    if facts.certificate is None:
        return None
    begins, ends = facts.certificate
    return (ends - (ends - begins) / 10).replace(microsecond=0)


def _unfit(host: SSHHost, facts: Facts, verdict: Verdict, now: datetime) -> tuple[str, str] | None:
    """Why a reachable host cannot join. A claimed host only has to be reachable."""
    if host.status.claim_ref:
        return None
    if host.halting or facts.stopping:
        return "Halting", "the host is shutting down"
    if foreign := verdict.foreign:
        return foreign.reason, str(foreign)
    if (zombie := host.status.condition(ZOMBIE)) and zombie.status == "True":
        return ZOMBIE, zombie.message
    if facts.memory_cgroup is False:
        return "MemoryCgroupDisabled", (
            "the kubelet needs the memory cgroup; add `cgroup_enable=memory cgroup_memory=1` to the kernel "
            "command line (/boot/firmware/cmdline.txt on a Raspberry Pi) and reboot"
        )
    if facts.clock is not None and abs(skew := facts.clock - now.timestamp()) > MOST_SKEW:
        return "ClockSkew", (
            f"the host's clock is over {MOST_SKEW // 60} minutes {'ahead' if skew > 0 else 'behind'}, so "
            "certificates would look invalid; it is admitted once NTP has set it (see `timedatectl`)"
        )
    if backoff := host.paused(now):
        retry = "" if backoff.reason == UNFIT else f"; the next attempt is after {backoff.until:%H:%M:%S} UTC"
        return backoff.reason, backoff.message + retry
    return None
