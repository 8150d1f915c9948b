"""The last release, taken from the repository's history."""

import hashlib
import importlib.util
import io
import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from tests.support import image

COMMIT, TAG = "77b26d3", "0.1.0"
# It needs these libraries besides today's.
LIBRARIES = ("pydantic_settings", "dotenv")


def is_in_history():
    return (
        subprocess.run(["git", "cat-file", "-e", COMMIT], cwd=image.ROOT, capture_output=True).returncode == 0
    )


def check_out(folder):
    """With `folder` first on PYTHONPATH, `kpssh` is that release."""
    packed = subprocess.run(
        ["git", "archive", COMMIT, "kpssh", "charts"], cwd=image.ROOT, capture_output=True, check=True
    )
    subprocess.run(["tar", "-x", "-C", folder], input=packed.stdout, check=True)
    for name in LIBRARIES:
        shutil.copytree(Path(importlib.util.find_spec(name).origin).parent, folder / name)
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return folder


def add_layer(archive, folder, result):
    """Today's image with that release on top, which spares a second build."""
    with tarfile.open(fileobj=(layer := io.BytesIO()), mode="w") as tar:
        tar.add(folder, "earlier", filter=lambda member: member.replace(mode=0o755, deep=False))
    with tarfile.open(archive) as source, tarfile.open(result, "w") as tar:
        (manifest,) = json.load(source.extractfile("manifest.json"))
        config = json.load(source.extractfile(manifest["Config"]))
        config["config"]["Env"].append("PYTHONPATH=/earlier")
        config["rootfs"]["diff_ids"].append(f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}")
        config["history"].append({"created_by": COMMIT})
        for name in manifest["Layers"]:
            tar.addfile(source.getmember(name), source.extractfile(name))
        tags, layers = [f"{image.REPOSITORY}:{TAG}"], [*manifest["Layers"], "earlier.tar"]
        files = {
            "earlier.tar": layer.getvalue(),
            "config.json": json.dumps(config).encode(),
            "manifest.json": json.dumps(
                [{"Config": "config.json", "RepoTags": tags, "Layers": layers}]
            ).encode(),
        }
        for name, content in files.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return result
