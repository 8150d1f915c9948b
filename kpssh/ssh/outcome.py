"""Decides what the end of a command means. The exit codes are those of the shim."""

import re

from kpssh.ssh import errors
from kpssh.ssh.model import Phase, Presence, Target
from kpssh.ssh.redact import tail
from kpssh.ssh.session import STARTED, Session

# These take the connection down with the host.
FINAL_PHASES = ("poweroff", "reboot", "suspend")

LOGIN_SCRIPT_FIX = (
    "check that the login has a shell, and that no line such as `exec fish` in ~/.bashrc replaces it"
)

_SUDO = re.compile(
    rb"^.*(?:sudo(?:-rs)?: .*(?:is required|not found|have a tty|no tty|afraid|no new privileges|setuid)"
    rb"|sudoers|is not allowed to (?:execute|run sudo)|may not run sudo).*$",
    re.MULTILINE,
)
# What sudo said, and the fix. The first match counts.
_SUDO_FIXES = (
    (rb"have a tty", "put `Defaults:{user} !requiretty` in /etc/sudoers.d"),
    (rb"sudo: (command )?not found", "install sudo"),
    (rb"no new privileges|setuid", "let sudo run setuid there"),
    (rb"", "give {user} a NOPASSWD rule in /etc/sudoers.d"),
)
_NO_BASH = re.compile(rb"bash: (?:command )?not found|bash: No such file|[Uu]nknown command:? '?bash")
_EXPIRED = re.compile(rb"Password change required|account has expired")
_VERDICT = re.compile(rb"\nkpssh: (?:exit status (\d{1,3})|timed out)\n")


def probe_error(target: Target, session: Session) -> errors.SSHError | None:
    if session.status == 0:
        return None
    if session.status is None:
        return errors.Unreachable(
            f"the connection to {target.login} dropped: check its power and network",
            presence=Presence.LOGIN_FAILED,
        )
    said = tail(session.stderr or session.stdout)
    if b"kpssh: " not in session.stderr:
        said += f"; {LOGIN_SCRIPT_FIX}"
    return _access_error(target, session) or errors.ProbeFailed(
        f"the probe of {target.login} ended with status {session.status}: {said}"
    )


def phase_error(target: Target, phase: Phase, session: Session) -> errors.SSHError | None:
    status, where = session.status, f"{phase.name} on {target.login}"
    if status == 0:
        if session.started or target.verified:  # an older shim does not say that it started
            return None
        return errors.ScriptFailed(f"{where} did not run: check that the login has a shell", started=False)
    verdicts = list(_VERDICT.finditer(session.stderr))
    exit_status = int(verdicts[-1][1]) if verdicts and verdicts[-1][1] else status
    # A shutdown ends the connection, or signals the script and the shell around it.
    if session.started and phase.name in FINAL_PHASES and exit_status in (None, 128, 129, 137, 143):
        return None
    if status is None or exit_status is None:
        return errors.Unreachable(
            f"the connection dropped during {where}, which may still be running: check its power and network",
            started=True,
        )
    output = _VERDICT.sub(b"", session.stderr).replace(STARTED, b"", 1)
    said = tail(output, _secrets(phase)) or "nothing on stderr"
    if not session.started and (error := _access_error(target, session) or _refusal(where, status, said)):
        return error
    if status == 7:
        return errors.PhaseTimeout(
            f"{where} was killed at its timeout of {phase.timeout:g}s (see the profile's timeouts): {said}",
            started=True,
        )
    return errors.ScriptFailed(
        f"{where} failed with exit status {exit_status}: {said}",
        exit_status=exit_status,
        started=session.started or target.verified or status != 1,
    )


def _secrets(phase: Phase) -> list[str]:
    secret_names = ("KPSSH_SECRET_", "KPSSH_BOOTSTRAP_TOKEN")
    return [*phase.secrets, *(value for name, value in phase.env.items() if name.startswith(secret_names))]


def _refusal(where: str, status: int, said: str) -> errors.SSHError | None:
    said = said.removeprefix("kpssh: ")
    match status:
        case 2 | 3 | 4:
            return errors.Refused(f"the host refused {where}: {said}")
        case 5:
            return errors.Unsupported(
                f"the shim cannot run {where}: install the one that `kpssh shim` prints"
            )
        case 6:
            return errors.StaleEpoch(f"the host refused {where}: {said}")
        case 8:
            return errors.PhaseTimeout(f"{where} did not start within its timeout: {said}")
    return None


def _access_error(target: Target, session: Session) -> errors.SSHError | None:
    login = target.login
    if session.status in (1, 127) and _NO_BASH.search(session.stderr):
        return errors.ProbeFailed(f"{login} cannot run bash: install it")
    if session.status in (1, 127) and (line := _SUDO.search(session.stderr)):
        fix = next(fix for sign, fix in _SUDO_FIXES if re.search(sign, line[0])).format(user=login.user)
        return errors.SudoFailed(f"{login} cannot use sudo ({tail(line[0])}): {fix}, or log in as root")
    if _EXPIRED.search(session.stderr):
        fix = f"run `chage -d today -M -1 -E -1 {login.user}` there"
        return errors.ProbeFailed(f"the password or account of {login} has expired: {fix}")
    if session.status == 4 and not target.verified:
        return errors.Refused(f"{login} only runs the shim: set execMode to Verified")
    if session.status in (126, 127) and target.verified:
        fix = "install it with `kpssh host harden`"
        return errors.ProbeFailed(f"{login} cannot run {target.shim_command}: {fix}")
    return None
