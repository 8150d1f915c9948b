"""Turns a host as a person describes it, in flags, columns or Ansible variables, into an SSHHost."""

import ipaddress
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from pydantic import ValidationError

from kpssh.api import names
from kpssh.api.base import Json, describe
from kpssh.api.errors import KpsshError
from kpssh.api.host import SSHHost
from kpssh.api.values.duration import seconds, utcnow
from kpssh.api.values.quantity import amount
from kpssh.power.machine.policy import window_fault

KEY_SECRET = "pool-ssh-key"
_LEAST_MEMORY = 64 * 2**20
_FAULTS_SHOWN = 10
_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"


class BadEntry(KpsshError):
    """Names the place, the field and the fix."""


@dataclass(frozen=True)
class Entry:
    where: str
    values: Mapping[str, str]
    """Keyed by the names in FIELDS. A field that was not given is absent."""
    amends: bool = False
    """The entry may change a registered host: it can use that host's name as its address, and omit power
    fields."""
    implied: Mapping[str, str] = field(default_factory=dict)
    """Values that come from another tool's settings. They apply only to a new host."""


@dataclass(frozen=True)
class Draft:
    where: str
    manifest: Json
    """Holds only what was given, so that it also serves as a patch."""
    host: SSHHost
    """Has no `spec.power` if that may be incomplete: when `amends` is set, or the outlet is still to be
    found."""
    fingerprint: str | None
    named: bool
    amends: bool
    as_written: "Draft | None" = None
    """The draft without its implied values, if it has any."""


def _is_ip(text: str) -> bool:
    try:
        return bool(ipaddress.ip_address(text))
    except ValueError:
        return False


def split_login(text: str) -> dict[str, str]:
    """`[user@]address[:port]`, with an IPv6 address in brackets if a port follows."""
    user, _, place = text.removeprefix("ssh://").rpartition("@")
    if ":" in user:
        raise ValueError("it holds a password; kpssh logs in with a key")
    match = re.fullmatch(r"\[(.*)\](?::(\d+))?", place) or re.fullmatch(r"([^:]*):(\d+)", place)
    address, port = match.groups() if match else (place, None)
    labels = all(
        re.fullmatch(r"\w([-\w]{0,61}\w)?", each, re.ASCII) for each in address.rstrip(".").split(".")
    )
    # The resolver reads 010.0.0.1 as octal, and 10.1 as 10.0.0.1.
    if not _is_ip(address) and (not labels or re.fullmatch(r"[\d.]+", address)):
        raise ValueError(f"{address[:80]!r} is neither an IP address nor a host name")
    found = {"user": user, "address": address.lower(), "port": port}
    return {key: value for key, value in found.items() if value}


def _name(text: str) -> str:
    name = re.sub(r"[\s_]+", "-", text.lower())
    if len(name) > 63 or not re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", name):
        raise ValueError(f"{text[:80]!r} is not a name; use at most 63 letters, digits, dots and dashes")
    return name


def _name_for(address: str, port: int) -> str:
    stem = f"host-{address}".replace(".", "-").replace(":", "-") if _is_ip(address) else address
    return _name(stem.rstrip(".-").removesuffix(".local") + (f"-{port}" if port != 22 else ""))


def _decimal(text: str) -> str:
    """A spreadsheet writes 4 as `4.0`, and 2.5 as `2,5` in much of the world."""
    return re.sub(r"^(\d+)\.0+$", r"\1", re.sub(r"^(\d+),(\d\d?)$", r"\1.\2", text))


def _port(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", number := _decimal(text)) or not 0 < int(number) < 65536:
        raise ValueError(f"{text[:20]!r} is not a number from 1 to 65535")
    return int(number)


def _cpu(text: str) -> str:
    if not 0 < amount("cpu", cpu := _decimal(text)) <= 10_000_000:
        raise ValueError(f"{text!r} is not a number of CPUs; write it like 4 or 3500m")
    return cpu


def _memory(text: str) -> str:
    if amount("memory", memory := _decimal(text)) < _LEAST_MEMORY:
        raise ValueError(f"{text!r} is too few bytes; give a unit, as in 4Gi or 512Mi")
    return memory


def _watts(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", number := _decimal(text.rstrip("Ww "))):
        raise ValueError(f"{text[:20]!r} is not a number of watts, such as 2.7")
    return float(number)


def _duration(text: str) -> str:
    seconds(text.lower())
    return text.lower()


def _policy(text: str) -> str:
    known = {each.lower(): each for each in ("Manual", "OnDemand", "Scheduled")}
    if (policy := known.get(re.sub(r"[-_ ]", "", text.lower()))) is None:
        raise ValueError(f"{text[:40]!r} is not Manual, OnDemand or Scheduled")
    return policy


def _sleep(text: str) -> str:
    if text.lower() not in ("halt", "suspend"):
        raise ValueError(f"{text[:40]!r} is not halt or suspend")
    return text.lower()


def _labels(text: str) -> dict[str, str]:
    pairs = [each.partition("=") for each in re.split(r"[\s,;]+", text) if each]
    if not all(sign for _, sign, _ in pairs):
        raise ValueError("write each as key=value")
    return {key: value for key, _, value in pairs}


def _windows(text: str) -> list[Json]:
    found = [
        re.fullmatch(r"(.+) for (\S+)(?: in (\S+))?", " ".join(each.split())) for each in text.split(";")
    ]
    if not all(found):
        raise ValueError("write it like `0 8 * * 1-5 for 10h`, or `@daily for 2h in Europe/Paris`")
    return [{"schedule": m[1], "duration": m[2], "timeZone": m[3] or "UTC"} for m in found if m]


def _ip(text: str) -> str:
    if not _is_ip(text):
        raise ValueError(f"{text[:80]!r} is not an IP address")
    return text


def _fingerprint(text: str) -> str:
    if not re.fullmatch(r"SHA256:[A-Za-z0-9+/]{43}=?", text):
        raise ValueError("write it as `ssh-keygen -l` does: SHA256: and 43 characters")
    return text.rstrip("=")


def _jump(text: str) -> Json:
    return {key: _port(value) if key == "port" else value for key, value in split_login(text).items()}


# Each field, how it is read, and where it goes in the manifest.
FIELDS: dict[str, tuple[Callable[[str], object], tuple[str, ...]]] = {
    "name": (_name, ("metadata", "name")),
    "class": (str, ("metadata", "labels", names.HOST_CLASS)),
    "segment": (_name, ("metadata", "labels", names.SEGMENT)),
    "address": (str, ("spec", "address")),
    "port": (_port, ("spec", "port")),
    "user": (str, ("spec", "user")),
    "secret": (_name, ("spec", "sshKeySecretRef", "name")),
    "fingerprint": (_fingerprint, ("fingerprint",)),
    "node_address": (_ip, ("spec", "nodeAddress")),
    "cpu": (_cpu, ("spec", "capacity", "cpu")),
    "memory": (_memory, ("spec", "capacity", "memory")),
    "labels": (_labels, ("spec", "nodeLabels")),
    "jump": (_jump, ("spec", "jump")),
    "jump_secret": (_name, ("spec", "jump", "sshKeySecretRef", "name")),
    "signers": (lambda text: [each.strip() for each in text.split(";")], ("spec", "trustedSigners")),
    "device": (_name, ("spec", "power", "deviceRef", "name")),
    # Not `_decimal`: 1.10 is port 10 of group 1.
    "outlet": (lambda text: re.sub(r"^(\d+)\.0$", r"\1", text), ("spec", "power", "outlet")),
    "policy": (_policy, ("spec", "power", "policy")),
    "sleep": (_sleep, ("spec", "power", "sleep")),
    "idle_after": (_duration, ("spec", "power", "idleAfter")),
    "idle_watts": (_watts, ("spec", "power", "idleWatts")),
    "window": (_windows, ("spec", "power", "windows")),
}
_NEEDS = {"cpu": "memory", "memory": "cpu", "jump": "jump_secret", "jump_secret": "jump"}
_POWER_NEEDS = {"outlet": "device", "window": "device"}
_OF_AN_OUTLET = ("device", "policy", "sleep", "idle_after", "idle_watts", "window")


def with_defaults(entry: Entry, defaults: Mapping[str, str]) -> Entry:
    """Fills in defaults. The power defaults apply only to hosts that have an outlet or a device."""
    wired = "outlet" in entry.values or "device" in entry.values
    usable = {key: value for key, value in defaults.items() if wired or key not in _OF_AN_OUTLET}
    if "@" in entry.values.get("address", ""):
        usable.pop("user", None)
    return replace(entry, values={**usable, **entry.values})


def _values(entry: Entry) -> dict[str, str]:
    values = dict(entry.values)
    if "address" not in values:
        raise ValueError("it has no address")
    try:
        login = split_login(values.pop("address"))
    except ValueError as error:
        raise ValueError(f"address: {error}") from None
    for key, value in login.items():
        if _decimal(values.setdefault(key, value)) != value and values[key] != value:
            raise ValueError(f"the {key} is given twice, as {value} and {values[key][:40]}; keep one")
    if "jump" in values and not entry.amends:
        values.setdefault("jump_secret", values.get("secret", KEY_SECRET))
    for key, other in (_NEEDS if entry.amends else _NEEDS | _POWER_NEEDS).items():
        if key in values and other not in values:
            raise ValueError(f"{key} needs {other} too")
    if "device" not in values and not entry.amends:
        if _policy(values.get("policy", "Manual")) != "Manual":
            raise ValueError("policy needs device and outlet too")
        values = {key: value for key, value in values.items() if key not in _OF_AN_OUTLET}
    return values


def _manifest(values: Mapping[str, str], namespace: str) -> Json:
    metadata = {"name": "", "namespace": namespace}
    body: Json = {"apiVersion": SSHHost.API_VERSION, "kind": SSHHost.KIND, "metadata": metadata}
    for key, (read, (*parents, last)) in FIELDS.items():
        if key in values:
            place = body
            for parent in parents:
                place = place.setdefault(parent, {})
            try:
                place[last] = read(values[key])
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from None
    spec = body["spec"]
    metadata["name"] = metadata["name"] or _name_for(spec["address"], spec.get("port", 22))
    if not re.fullmatch(r"\w[\w.@+$\\-]{0,63}", spec.get("user", "root"), re.ASCII):
        raise ValueError(f"user: {spec['user'][:64]!r} is not a login name")
    if "trustedSigners" in spec:
        spec["execMode"] = "Verified"
    if not re.fullmatch(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", values.get("class", "x"), re.ASCII):
        raise ValueError("class: use at most 63 letters, digits, dots and dashes")
    return body


def complete(manifest: Json) -> Json:
    """Adds the default key Secret, which a new host must have."""
    spec = manifest["spec"]
    secret = spec.get("sshKeySecretRef", {"name": KEY_SECRET})
    return {**manifest, "spec": {**spec, "sshKeySecretRef": secret}}


def _cause(error: ValueError) -> str:
    return describe(error) if isinstance(error, ValidationError) else str(error)


def lacks_outlet(manifest: Json) -> bool:
    """Whether the manifest names a device but no outlet, so that the device must be asked."""
    power = manifest["spec"].get("power", {})
    return "deviceRef" in power and "outlet" not in power


def with_outlet(manifest: Json, outlet: str) -> Json:
    spec = manifest["spec"]
    return {**manifest, "spec": {**spec, "power": {**spec["power"], "outlet": outlet}}}


def shortfall(manifest: Json) -> str | None:
    """What is wrong with a whole host, once the changes to it are merged in."""
    if lacks_outlet(manifest):
        return "its outlet cannot be found with --no-probe, so give both --device and --outlet"
    if "power" in manifest["spec"] and not manifest["spec"]["power"].keys() >= {"deviceRef", "outlet"}:
        return "it is not registered with an outlet, so give both --device and --outlet"
    try:
        power = SSHHost.model_validate(manifest).spec.power
    except ValueError as error:
        return _cause(error)
    if power and power.policy == "Scheduled" and not power.windows:
        return "policy Scheduled needs a window"
    return fault.message if power and (fault := window_fault(power, utcnow())) else None


def draft(entry: Entry, namespace: str) -> Draft:
    if entry.implied:
        written = replace(entry, implied={})
        whole_draft = draft(replace(written, values={**entry.implied, **entry.values}), namespace)
        return replace(whole_draft, as_written=draft(written, namespace))
    try:
        manifest = _manifest(_values(entry), namespace)
        fingerprint = manifest.pop("fingerprint", None)
        whole = complete(manifest)
        if entry.amends or lacks_outlet(whole):
            whole["spec"].pop("power", None)
        host = SSHHost.model_validate(whole)
    except ValueError as error:
        raise BadEntry(f"{entry.where}: {_cause(error)}") from None
    if host.spec.power and (fault := shortfall(whole)):
        raise BadEntry(f"{entry.where}: {fault}")
    return Draft(entry.where, manifest, host, fingerprint, "name" in entry.values, entry.amends)


def refuse(faults: list[str]) -> None:
    """Raises one error that lists all the faults, so that a file can be corrected in one go."""
    if faults:
        more = [f"and {len(faults) - _FAULTS_SHOWN} more"] if len(faults) > _FAULTS_SHOWN else []
        raise BadEntry("\n".join([*faults[:_FAULTS_SHOWN], *more, "Nothing was changed."]))


def drafts(entries: Iterable[Entry], namespace: str) -> list[Draft]:
    """Validates the entries. A host that is listed twice with the same values counts once."""
    by_name: dict[str, Draft] = {}
    faults = []
    for entry in entries:
        try:
            new = draft(entry, namespace)
        except BadEntry as error:
            faults.append(str(error))
            continue
        first = by_name.setdefault(new.host.name, new)
        if (first.manifest, first.fingerprint) != (new.manifest, new.fingerprint):
            faults.append(f"{new.where}: {new.host.name} is described differently at {first.where}; keep one")
    by_place: dict[object, Draft] = {}
    for each in by_name.values():
        if (first := by_place.setdefault(place_of(each.host), each)) is not each:
            faults.append(f"{each.where}: {each.host.name} has the address of {first.host.name}; keep one")
    refuse(faults)
    return list(by_name.values())


def place_of(host: SSHHost) -> object:
    """A key for the host's address. It includes the segment and the bastion, since networks reuse
    addresses."""
    spec = host.spec
    return host.segment, spec.jump and spec.jump.address, spec.address, spec.port
