"""The `kpssh` command, run inside the lab as a person runs it."""

import json
import shlex
import shutil
import signal
import subprocess
import sys

import yaml

from tests.support.forking import run_forked
from tests.support.sshd import write_program

KPSSH = [sys.executable, "-m", "kpssh"]


class Commands:
    def __init__(self, lab, *flags):
        self.lab, self.flags = lab, flags

    def as_user(self, folder, user, group, namespace="default"):
        """The same commands, from a kubeconfig of someone who has only their group's rights."""
        config = yaml.safe_load(self.lab.kubeconfig.read_text())
        config["users"][0]["user"] |= {"as": user, "as-groups": [group]}
        config["contexts"][0]["context"]["namespace"] = namespace
        (path := folder / user).write_text(yaml.safe_dump(config))
        return Commands(self.lab, "--kubeconfig", path)

    def run(self, *words, status=0, **options):
        result = run_forked(self.lab, (*words, *self.flags), **options)
        assert result.returncode == status and "Traceback" not in result.stderr, result.stdout + result.stderr
        return result

    def start(self, *words, **options):
        """Ctrl-C reaches it even if the tests run as a background job, which ignores SIGINT."""
        return self.lab.popen(
            [*KPSSH, *words, *self.flags],
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **options,
        )

    def __call__(self, *words, **options):
        """All that it printed."""
        result = self.run(*words, **options)
        return result.stdout + result.stderr

    def json(self, *words, **options):
        return json.loads(self.run(*words, "-o", "json", **options).stdout)


def login(host):
    """Of what `lab.sim.add` returns."""
    return f"kpssh@{host['address']}:{host['port']}"


def own_ssh(lab, folder):
    """The environment of a user whose own `ssh` gets into the lab's real hosts."""
    options = [
        "-F",
        "/dev/null",
        "-i",
        lab.site.ssh_key,
        "-oStrictHostKeyChecking=no",
        "-oUserKnownHostsFile=/dev/null",
    ]
    write_program(folder / "ssh", f'exec {shlex.join(map(str, [shutil.which("ssh"), *options]))} "$@"')
    return {"PATH": f"{folder}:{lab.environment()['PATH']}"}
