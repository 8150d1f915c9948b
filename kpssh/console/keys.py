"""Edits a host's authorized_keys: lets kpssh in with the user's own ssh, and replaces or removes its key."""

import shlex
import subprocess

from kpssh.api.host import SSHHost
from kpssh.fleet.access import Access
from kpssh.ssh import Phase, SSHError
from kpssh.ssh.redact import tail

_ANOTHER_MACHINE = 3
# The key and the boot id come on standard input. The file may lack its last newline.
_AUTHORIZE = f"""read -r key; read -r boot
[ -z "$boot" ] || [ "$boot" = "$(cat /proc/sys/kernel/random/boot_id)" ] || exit {_ANOTHER_MACHINE}
umask 077; cd; mkdir -p .ssh
grep -qxF "$key" .ssh/authorized_keys 2>/dev/null || printf '\\n%s\\n' "$key" >>.ssh/authorized_keys"""
# Removes the key's line together with the line break that was put before it. The file keeps its owner.
_REVOKE = """file=.ssh/authorized_keys; nl=$(printf '\\n.'); nl=${nl%.}; text=$(cat "$file" && echo .) || exit
case $text in *"$nl$key$nl"*) ;; *) exit 0 ;; esac
before=${text%%"$nl$key$nl"*} after=${text#*"$nl$key$nl"}
case $after/$before in ./* | */ | */*"$nl") ;; *) before=$before$nl ;; esac
cp -p "$file" "$file.new" && printf %s "$before${after%.}" >"$file.new" && mv "$file.new" "$file" || exit
[ -s "$file" ] || rm "$file"
"""
# $1 is the login, and $2 a key's type and data. The file may be a link, and may lack its last newline.
_KEYS_FILE = """set -e
file=$(readlink -f "$(getent passwd "$1" | cut -d: -f6)/.ssh/authorized_keys")
lines() { KEY=$1 awk "!/^[ \\t]*#/ && (at = index(\\$0, ENVIRON[\\"KEY\\"])) { $2 }" "$file"; }
"""
_ADD_BESIDE = """[ -z "$(lines "${3% *}" print)" ] || exit 0
export NEW="$3"
new=$(lines "$2" 'print substr($0, 1, at - 1) ENVIRON["NEW"]; exit')
[ -n "$new" ] || { echo "the pool's key is not in it; add the new key where that one is: $3"; exit 1; }
printf '\\n%s\\n' "$new" >>"$file"
sync "$file"
"""
# Hosts may share the file, over NFS, so each has a draft of its own.
_REMOVE = """draft=$(mktemp "$file.XXXXXX")
cp -p "$file" "$draft"
KEY=$2$3 awk '{ line = $0; sub(/\\r$/, "", line); key = ENVIRON["KEY"]; at = index(line, key) }
  !at || (key ~ / kpssh$/ && substr(line, at) != key)' "$file" >"$draft"
sync "$draft"
mv "$draft" "$file"
"""
# The password comes on standard input. sudo ignores a file with a dot in its name, so the draft is inert.
_ALLOW_SUDO = """sudo -S -p "" sh -c 'rule=/etc/sudoers.d/zz-kpssh-$SUDO_UID; umask 227
echo "#$SUDO_UID ALL=(ALL) NOPASSWD: ALL" >$rule.new && visudo -cf $rule.new && mv $rule.new $rule'"""


def _with_own_ssh(host: SSHHost, script: str, *lines: str) -> int:
    """The user's ssh has their keys and agent, and can ask for a password."""
    spec, jump = host.spec, host.spec.jump
    address = jump and (f"[{jump.address}]" if ":" in jump.address else jump.address)
    way = ["-J", f"{jump.user}@{address}:{jump.port}"] if jump else []
    # On one line, since the login's shell may be csh.
    command = shlex.join(["sh", "-c", "; ".join(script.splitlines())])
    argv = ["ssh", *way, "-p", str(spec.port), "-l", spec.user, "--", spec.address, command]
    try:
        # Discard its output, because ours may be manifests.
        given = "".join(f"{line}\n" for line in lines).encode()
        return subprocess.run(argv, input=given, stdout=subprocess.DEVNULL).returncode
    except OSError as error:
        raise SSHError(f"cannot run your own ssh: {error.strerror}") from None


def copy_key(host: SSHHost, key: str, boot_id: str = "") -> None:
    """With `boot_id`, only the machine that has it gets the key."""
    spec, status = host.spec, _with_own_ssh(host, _AUTHORIZE, key, boot_id)
    if boot_id and status == _ANOTHER_MACHINE:
        raise SSHError(f"{spec.address} leads to a different machine than the Node's; give the right address")
    if status:
        raise SSHError(f"your ssh could not copy the key; check that `ssh {spec.user}@{spec.address}` works")


def allow_sudo(host: SSHHost, password: str) -> None:
    if _with_own_ssh(host, _ALLOW_SUDO, password):
        raise SSHError(
            f"{host.spec.user} did not get passwordless sudo; check the password, and your own ssh"
        )


def take_key_back(host: SSHHost, key: str) -> bool:
    """Undoes `copy_key` with the user's ssh. Returns whether that worked."""
    return _with_own_ssh(host, f"read -r key; cd\n{_REVOKE}", key) == 0


async def revoke_key(access: Access, host: SSHHost, key: str) -> None:
    """Undoes `copy_key` with the pool's own login. kpssh cannot log in to the host afterwards."""
    home = 'cd "$(getent passwd "$KPSSH_LOGIN" | cut -d: -f6)" || exit'
    env = {"KPSSH_LOGIN": host.spec.user, "KPSSH_KEY": key}
    phase = Phase("uninstall", f"key=$KPSSH_KEY; {home}\n{_REVOKE}", env, timeout=30, fence="", epoch=0)
    await access.connections.run(access.target(host), phase)


async def add_beside(access: Access, host: SSHHost, old: str, new: str) -> None:
    """Authorises a key with the same restrictions as the old one. It does nothing if the key is there."""
    await _edit(access, host, _ADD_BESIDE, old, new)


async def remove(access: Access, host: SSHHost, key: str, *, every_line: bool) -> None:
    """By default it removes only the lines that kpssh wrote, which end in its name."""
    await _edit(access, host, _REMOVE, key, "" if every_line else " kpssh")


async def _edit(access: Access, host: SSHHost, script: str, key: str, other: str) -> None:
    said = bytearray()
    command = ["sh", "-c", _KEYS_FILE + script, "sh", host.spec.user, key.removesuffix(" kpssh"), other]
    if await access.connections.execute(access.target(host), command, said.extend, said.extend):
        raise SSHError(f"cannot edit ~{host.spec.user}/.ssh/authorized_keys: {tail(bytes(said))}")
