"""The scripts of the profile `existing`, with a systemctl that only takes notes."""

import subprocess

import pytest

from kpssh.api.adoption import WORKER_UNITS
from kpssh.profiles import shipped
from tests.support.sshd import write_program


@pytest.fixture
def run(tmp_path):
    def run(phase, *enabled):
        notes = tmp_path / "notes"
        notes.write_text("")
        is_enabled = f'case " {" ".join(enabled)} " in *" $3 "*) exit 0 ;; esac; exit 1'
        write_program(
            tmp_path / "systemctl", f'[ "$2" != is-enabled ] || {{ {is_enabled}; }}; echo "$*" >>{notes}'
        )
        # Nothing on this machine may be found, let alone killed.
        for program in ("grep", "pgrep", "xargs"):
            write_program(tmp_path / program, "exit 1")
        write_program(tmp_path / "pkill", f'echo "${{3##* }}" >>{notes}')
        script = shipped.manifest("existing")["spec"]["scripts"][phase]
        result = subprocess.run(
            ["/bin/bash", "-c", script], env={"PATH": str(tmp_path)}, capture_output=True, text=True
        )
        return result.stderr.strip() or notes.read_text().splitlines()

    return run


@pytest.mark.parametrize(
    ("unit", "runtime"),
    zip(WORKER_UNITS, ["containerd", "k3s/containerd", "k3s/containerd", "k0s"], strict=True),
)
def test_the_workers_own_unit_is_stopped_and_started_and_stays_enabled(run, unit, runtime):
    assert run("leave", unit) == [f"stop {unit}", f"/run/{runtime}/containerd.sock"]
    assert run("join", unit) == [f"start {unit}"]


@pytest.mark.parametrize("enabled", [(), ("k3s",), ("kubelet", "k3s-agent")])
def test_nothing_is_touched_unless_exactly_one_known_unit_is_enabled(run, enabled):
    for phase in ("join", "leave"):
        assert run(phase, *enabled) == f"exactly one of these units must be enabled: {' '.join(WORKER_UNITS)}"
