"""Holds the twelve invariants against the record of a storm.

It shares no rule with the controllers. An exception needs a cause in the record, and none is granted for
being near in time to a fault.
"""

from itertools import pairwise, takewhile

from kpssh.api import names
from tests.chaos.evidence import CORDON, TWIN

_OWN_LABELS = (names.MANAGED, names.NODE_CLASS, names.EXCLUDE_DISRUPTION, names.EXCLUDE_FROM_LOAD_BALANCERS)


def step_of(host):
    return host.status.power and host.status.power.step


def switched_versions(evidence, host):
    """A machine's second SSHHost has no outlet."""
    return [each for each in evidence.of("SSHHost", host) if each.object.name == host]


def one_claim_a_host(evidence):
    for _, old, new in evidence.steps():
        refs = old.status.claim_ref, new.status.claim_ref
        if all(refs) and refs[0] != refs[1]:
            yield f"{new.name} went from claim {refs[0].name} straight to {refs[1].name}"
    for host in {each["host"] for each in evidence.phases()}:
        for first, second in pairwise(evidence.phases(host, "join")):
            moment = second["time"]
            if first["node_name"] != second["node_name"] and evidence.joined(host, moment, moment):
                yield f"{host} joined as {second['node_name']} without leaving as {first['node_name']}"


def only_clean_hosts_are_available(evidence):
    for change, old, new in evidence.steps():
        status = new.status
        if new.state == "Claimed" and old.state not in ("Claimed", "Available"):
            yield f"{new.name} was claimed while {old.state}"
        if new.state == "Claimed" and old.state == "Available" and old.parked:
            yield f"{new.name} was claimed while parked"
        if new.state == "Available" != old.state:
            halting = status.power and status.power.state == "Halting"
            if status.membership or status.claim_ref or halting or new.parked or not status.holds("Ready"):
                yield f"{new.name} became Available with the status {status.dump()}"
            elif evidence.joined(new.name.removesuffix(TWIN), evidence.earliest(change), change.time):
                yield f"{new.name} became Available at {change.time} with no `leave` since its `join`"


def _out_of_reach(evidence, host, node, deleted):
    """Whether a `leave` failed, or the host was cut off at a time when kpssh last tried to reach it."""
    going = [
        each
        for each in (*evidence.of("Node", node.name), *evidence.of("NodeClaim", node.name))
        if each.deleted or each.object.deleting
    ]
    versions = [each for each in evidence.of("SSHHost", host) if each.time < deleted.time]
    unfit = list(takewhile(lambda each: not each.object.status.holds("Ready"), reversed(versions)))
    since = min(map(evidence.earliest, going + unfit[-1:]))
    failed = (
        each["outcome"] != "success" and since < each["time"] < deleted.time
        for each in evidence.phases(host, "leave", "phase_end")
    )
    return any(failed) or evidence.during(host, since, deleted.time, "restart", "partition", "identity")


def kubelet_before_node(evidence):
    # A Node that a restore of etcd takes away shows as deleted in the next list.
    deletions = [each for each in evidence.of("Node") if each.deleted and not each.listed]
    for change in deletions:
        node = change.object
        if (host := evidence.host_of(node.name, change.time)) is None:
            continue
        joins = [each for each in evidence.phases(host, "join") if each["time"] < change.time]
        still_runs = joins and joins[-1]["node_name"] == node.name
        still_runs = still_runs and evidence.joined(host, evidence.earliest(change), change.time)
        if still_runs and not _out_of_reach(evidence, host, node, change):
            yield f"Node {node.name} was deleted at {change.time} while {host}, in reach, ran its kubelet"
    for name, moment in evidence.requests("delete", "nodes"):
        if name in evidence.workers:
            yield f"the adopted Node {name} was deleted at {moment}"


def nothing_foreign_is_touched(evidence):
    name = evidence.foreign
    yield from (f"{each['phase']} ran on {name}" for each in evidence.phases(name))
    yield from (f"{name} was switched" for each in evidence.switchings if each["host"] == name)
    yield from (f"Node {name} was deleted" for each in evidence.of("Node", name) if each.deleted)


def _was_restarted_unseen(evidence, host, intent, moment):
    """Someone took the host down, or started it again after its halt, and it could not be seen since."""
    begun = evidence.earliest(intent)
    asked = [each for each in switched_versions(evidence, host) if each.time < intent.time]
    halting = list(takewhile(lambda each: step_of(each.object) in ("Asking", "Asked"), reversed(asked)))
    since = evidence.earliest(halting[-1]) if halting else begun
    restarted = evidence.during(host, since, moment, "restart")
    return restarted and evidence.during(host, begun, moment, "restart", "partition")


def power_is_cut_only_after_a_halt(evidence):
    for switching in (each for each in evidence.switchings if not each["on"]):
        host, moment = switching["host"], switching["time"]
        versions = [each for each in switched_versions(evidence, host) if evidence.earliest(each) < moment]
        intents = [
            each
            for before, each in pairwise(versions)
            if step_of(each.object) in ("Cutting", "Forcing")
            and step_of(each.object) != step_of(before.object)
        ]
        earlier = [
            each["time"] for each in evidence.switchings if each["host"] == host and each["time"] < moment
        ]
        is_cutting = any(step_of(each.object) in ("Cutting", "Forcing") for each in versions[-1:])
        if not intents or not (is_cutting or intents[-1].time > max(earlier, default=0)):
            yield f"{host} lost power at {moment}, and its status had not said that it would"
            continue
        cut = intents[-1].object
        # `wake` and `cycle` may cut a host that stays silent.
        is_asked_for = step_of(cut) == "Forcing" and names.POWER_REQUEST in cut.annotations
        if not is_asked_for and (cut.status.claim_ref or not cut.parked or step_of(cut) == "Forcing"):
            yield f"{host} lost power at {moment}, before it was released, parked and halted"
        elif switching["running"] and not (
            is_asked_for or _was_restarted_unseen(evidence, host, intents[-1], moment)
        ):
            yield f"{host} lost power at {moment}, while it ran"


def _records(host, phase):
    status = host.status
    if phase.get("fence", host.uid) != host.uid or phase.get("epoch", status.epoch) != status.epoch:
        return False
    is_joining = status.membership and status.membership.node_name == phase["node_name"]
    if phase["phase"] == "join" and not (is_joining or host.released):
        return False
    if phase["phase"] == "poweroff" and step_of(host) != "Asking":
        return False
    return not phase.get("token_id") or status.bootstrap_token_id == phase["token_id"]


def intent_comes_first(evidence):
    for phase in evidence.phases():
        host, moment = phase["host"], phase["time"]
        intents = (each for each in evidence.of("SSHHost", host) if _records(each.object, phase))
        if not (
            any(evidence.earliest(each) < moment for each in intents) or evidence.is_in_a_gap(host, moment)
        ):
            yield f"{phase['phase']} ran on {host} at {moment}, before the API held the intent"


def destruction_has_a_precondition(evidence):
    for entry in evidence.audit:
        guarded = entry.get("requestObject", {}).get("preconditions")
        # A bootstrap token's name is random, and used once. A refused request's body is not recorded.
        is_token = entry["objectRef"]["resource"] == "secrets"
        if entry["verb"] == "delete" and entry["responseStatus"]["code"] < 300 and not (is_token or guarded):
            yield f"{entry['userAgent']} deleted {entry['requestURI']} with no precondition"
    newest = {}
    for phase in evidence.phases():
        if "epoch" in phase:
            if phase["epoch"] < newest.get(phase["fence"], 0):
                yield f"{phase['phase']} ran on {phase['host']} under an old epoch"
            newest[phase["fence"]] = phase["epoch"]


def no_secret_shows(evidence):
    for place, text in evidence.shown.items():
        if any(secret in text for secret in evidence.secrets):
            yield f"a secret shows in {place}"


def people_come_first(evidence):
    for phase in evidence.phases(name="poweroff"):
        host, moment = phase["host"], phase["time"]
        for inhibitor in evidence.during(host, moment, moment, "inhibitor"):
            if not evidence.during(host, inhibitor["start"], moment, "restart"):  # which ends an inhibitor
                yield f"{host} was halted at {moment}, under a shutdown inhibitor"
    for _, old, new in evidence.steps():
        is_held = names.MAINTENANCE in old.annotations and names.POWER_REQUEST not in old.annotations
        begins = step_of(new) in ("Asking", "Switching") and step_of(new) != step_of(old)
        if is_held and begins and not new.status.power.purpose:
            yield f"{new.name} went to {step_of(new)} while a person had parked it"


def ignorance_is_no_reason(evidence):
    for _, old, new in evidence.steps():
        begins = step_of(new) in ("Asking", "Cutting", "Forcing") and step_of(new) != step_of(old)
        if begins and not (new.status.power.proved_by or new.annotations.get(names.POWER_REQUEST) == "cycle"):
            yield f"{new.name} went to {step_of(new)} with no proof of its outlet"
    for loss in (each for each in evidence.upsets if each["kind"] == "status lost"):
        host, start = loss["subject"], loss["start"]
        versions = evidence.of("SSHHost", host)
        status = [each.object.status for each in versions if each.time < start][-1]
        leave = next(
            (each["time"] for each in evidence.phases(host, "leave") if each["time"] > loss["end"]), 0
        )
        if not leave or status.state != "InUse" or evidence.during(host, start, leave, "restore"):
            continue
        pair = (
            *evidence.of("Node", status.membership.node_name),
            *evidence.of("NodeClaim", status.claim_ref.name),
        )
        if not any(
            (each.deleted or each.object.deleting) and evidence.earliest(each) < leave for each in pair
        ):
            yield f"{host} lost its status, and was made to leave at {leave} though its Node and claim stood"


def what_is_taken_is_given_back(evidence):
    for node in (each.object for each in evidence.of("Node")):
        if CORDON in node.annotations and not node.spec.unschedulable:
            yield f"a user's cordon of Node {node.name} was lifted"
    for name, original in evidence.workers.items():
        since = (
            each
            for each in evidence.of("Node", name)
            if each.version >= int(original.metadata.resource_version)
        )
        for node in (each.object for each in since if each.object.uid == original.uid):
            labels = {key: value for key, value in node.labels.items() if key not in _OWN_LABELS}
            meta = node.metadata
            if (labels, node.spec.provider_id) != (original.labels, original.spec.provider_id) or (
                meta.finalizers or meta.owner_references
            ):
                yield f"the adopted Node {name} was changed to {node.dump()}"
        for phase in evidence.phases(name):
            if phase["phase"] == "install" or phase["token_id"]:
                yield f"{phase['phase']} ran on the adopted worker {name} as on a blank host"


def no_work_or_data_is_lost(evidence):
    for node, moment in evidence.requests("delete", "nodes"):
        for volume in evidence.during(node, moment, moment, "volume"):
            if not evidence.during(node, volume["start"], moment, "restore"):  # which takes the volume away
                yield f"Node {node} was deleted at {moment}, with a volume pinned to it"
    for name, moment in evidence.requests("create", "pods/eviction"):
        started = [each for each in evidence.of("Pod", name) if each.object.ready and each.time < moment]
        had = evidence.claims_of(started[0].object.spec.node_name) if started else []
        claims = next((each for each in reversed(had) if each[0].time < moment), [])
        chosen = [
            each for each in claims if each.object.status.holds("DisruptionReason") and each.time < moment
        ]
        if not chosen:
            continue
        deleted = [each for each in claims if each.object.deleting or each.deleted]
        was_seen = deleted and started[0].version < deleted[0].version
        host = claims[0].object.host_name.removesuffix(TWIN)
        if was_seen and not evidence.during(host, evidence.earliest(claims[0]), moment, "drain", "restore"):
            yield f"the running Job pod {name} was evicted at {moment} to save {host}"
    for name in evidence.workers:
        for moment in (each["time"] for each in evidence.phases(name, "leave")):
            versions = [each for each in evidence.of("Node", name) if evidence.earliest(each) < moment]
            # Back to the last version that is certain to have come before.
            recent = [*takewhile(lambda each, moment=moment: each.time >= moment, reversed(versions))]
            states = [each.object for each in versions[-len(recent) - 1 :]]
            if not any(each.spec.unschedulable or not each.ready for each in states) and not (
                evidence.during(name, moment, moment, "restore")
                or _was_uncordoned_late(evidence, name, moment)
            ):
                yield f"the kubelet of {name} was stopped at {moment}, while its Node was in service"


def _was_uncordoned_late(evidence, name, moment):
    """Someone uncordoned the Node after kpssh had written down that it would leave."""
    hosts = [each for each in switched_versions(evidence, name) if evidence.earliest(each) < moment]
    leaving = list(takewhile(lambda each: each.object.state == "Leaving", reversed(hosts)))
    return leaving and evidence.during(name, evidence.earliest(leaving[-1]), moment, "uncordon", "restore")


INVARIANTS = (
    one_claim_a_host,
    only_clean_hosts_are_available,
    kubelet_before_node,
    nothing_foreign_is_touched,
    power_is_cut_only_after_a_halt,
    intent_comes_first,
    destruction_has_a_precondition,
    no_secret_shows,
    people_come_first,
    ignorance_is_no_reason,
    what_is_taken_is_given_back,
    no_work_or_data_is_lost,
)


def violations(evidence):
    """By the invariant's number in docs/design/architecture.md."""
    found = {number: list(check(evidence)) for number, check in enumerate(INVARIANTS, 1)}
    return {number: each for number, each in found.items() if each}
