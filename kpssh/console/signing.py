"""Finds the values that `kpssh profile sign` pins: from its flags, or else from the cluster's classes."""

import os
from collections.abc import Collection, Sequence

from kpssh.api.errors import KpsshError
from kpssh.api.nodeclass import SSHNodeClass
from kpssh.api.profile import SSHJoinProfile
from kpssh.fleet.runtime.manager import Manager, open_manager
from kpssh.fleet.runtime.settings import Settings
from kpssh.kube.errors import NoKubeconfig
from kpssh.profiles import pins
from kpssh.profiles.environment import variables
from kpssh.provider.host.cluster_info import shared_inputs

Values = dict[str, set[str] | None]


async def values_to_pin(settings: Settings, profile: SSHJoinProfile, given: Sequence[str]) -> Values:
    names = pins.to_pin(profile)
    if names and not given:
        try:
            return await _in_use(settings, profile.name, names)
        except NoKubeconfig:
            # An offline machine may sign. A cluster that fails, or a mistyped flag, must not loosen a pin.
            if settings.kubeconfig not in (None, os.environ.get("KUBECONFIG")):
                raise
    pairs = [each.partition("=") for each in given]
    for name, equals, _ in pairs:
        if not equals or name not in names:
            known = ", ".join(names) or "none"
            raise KpsshError(f"--pin takes VARIABLE=VALUE, and profile {profile.name} pins these: {known}")
    flagged = {name for name, _, _ in pairs}
    if lacking := [name for name in names if pins.is_required(profile, name) and name not in flagged]:
        raise KpsshError(f"profile {profile.name} needs a kubeconfig, or --pin for {' and '.join(lacking)}")
    return {
        name: {value for key, _, value in pairs if key == name} or (None if name in pins.CLUSTER else {""})
        for name in names
    }


async def _in_use(settings: Settings, profile: str, names: Sequence[str]) -> Values:
    """The values of the classes that name the profile. If none does yet, those of every class."""
    async with open_manager("cli", settings) as manager:
        classes = [each for each in await manager.kube.list(SSHNodeClass) if not each.adopts]
        if not classes:
            raise KpsshError(
                "there is no SSHNodeClass to take the pins from; run `kpssh init`, or give --pin"
            )
        users = [each for each in classes if each.spec.join_profile_ref.name == profile] or classes
        found = [await values_of(manager, each, names) for each in users]
    return {name: {env.get(name, "") for env in found} for name in names}


async def values_of(manager: Manager, node_class: SSHNodeClass, names: Sequence[str]) -> dict[str, str]:
    """The variables that a class gives its hosts. Its Secret is read only if one of `names` is in it."""
    with_secrets = any(name.startswith("KPSSH_SECRET_") for name in names)
    return variables(await shared_inputs(manager, node_class, with_secrets))


def described(name: str, values: Collection[str] | None) -> str:
    """For the signer to check. A secret or a CA is shown by its digest."""
    if values is None:
        return "the first value that each host is given"
    is_plain = not name.startswith(("KPSSH_SECRET_", "KPSSH_CLUSTER_CA"))
    shown = (repr(each) if is_plain or not each else f"sha256:{pins.digest(each)[:16]}" for each in values)
    return " or ".join(sorted(shown)).replace("''", "no value")
