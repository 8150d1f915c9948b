"""The `sbc` profile's checks, run by bash against files that stand in for a board's."""

import os
import subprocess

import pytest

from kpssh.profiles import shipped

WEAK = {"hwmon1/name": "rpi_volt\n", "hwmon1/in0_lcrit_alarm": "1\n"}
BUTTON = "echo WAIT_FOR_POWER_BUTTON=1"


@pytest.mark.parametrize(
    ("call", "files", "fix"),
    [
        ("check_memory_cgroup .", {"cgroup.controllers": "cpu memory pids\n"}, None),
        ("check_memory_cgroup .", {"memory/tasks": ""}, None),
        ("check_memory_cgroup .", {"cgroup.controllers": "cpu pids\n"}, "cgroup_enable=memory"),
        ("check_supply .", WEAK, "undervoltage"),
        ("check_supply .", WEAK | {"hwmon1/in0_lcrit_alarm": "0\n"}, None),
        ("KPSSH_VAR_allowUndervoltage=true check_supply .", WEAK, None),
        ("check_card . 1", {}, None),
        ("check_card . 999999999999", {}, "grow the root partition"),
        ("check_card . 1", {"findmnt": "echo overlayroot"}, "raspi-config"),
        ("check_userland", {"getconf": "echo 32"}, "64-bit"),
        ("check_boots_on_power", {"vcgencmd": "exit 1"}, None),
        ("check_boots_on_power", {"vcgencmd": BUTTON}, None),
        ("check_boots_on_power", {"vcgencmd": f"{BUTTON}; echo POWER_OFF_ON_HALT=1"}, "rpi-eeprom-config"),
    ],
)
def test_a_check_passes_a_good_board_and_names_the_fix_for_a_bad_one(tmp_path, call, files, fix):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    script = f"set -euo pipefail\n{shipped.script('sbc', 'board')}\n{call}"
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    # A weak supply may pass, and a bootloader only stops the halt. Any other fault makes the host unfit.
    status = 0 if not fix else 1 if call.startswith(("check_supply", "check_boots")) else 78
    assert (done.returncode, (fix or "") in done.stderr) == (status, True), done.stderr
