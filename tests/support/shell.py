"""Runs the functions of the shipped scripts against files and programs that stand in for a host's."""

import subprocess
from pathlib import Path

import kpssh.profiles

SCRIPTS = Path(kpssh.profiles.__file__).parent / "scripts"


def run_script(root, files, sources, line, input=None, **env):
    """`line` gets the root as $1. Files in /bin are programs. Returns its errors, or else its output."""
    for name, text in files.items():
        (path := root / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    code = "".join(f"source ../{each}.sh; " for each in sources) + line
    result = subprocess.run(
        ["/bin/bash", "-euo", "pipefail", "-c", code, "-", root],
        cwd=SCRIPTS / "common",
        env={"PATH": f"{root}/bin:/usr/bin:/bin", **env},
        input=input,
        capture_output=True,
        text=True,
    )
    return (result.stderr or result.stdout).strip()
