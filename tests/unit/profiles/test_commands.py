"""`kpssh profile` and `kpssh host harden`, and the shipped profiles through them."""

import random
import shutil
import subprocess

import pytest
import yaml
from typer.testing import CliRunner

from kpssh.api.errors import KpsshError
from kpssh.api.profile import PHASES
from kpssh.cli.main import app
from kpssh.profiles import shipped
from kpssh.profiles.pins import with_pins
from kpssh.ssh import shim_source
from kpssh.ssh.signatures import binding
from tests.support.sshd import write_key

needs_openssh = pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs ssh-keygen")


def kpssh(*arguments, input=None, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), input=input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def document(**spec):
    spec["scripts"] = {"join": "true\n", "leave": "true\n", **spec.get("scripts", {})}
    return yaml.safe_dump({"kind": "SSHJoinProfile", "metadata": {"name": "p"}, "spec": spec})


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))


@pytest.fixture
def key(tmp_path):
    write_key(tmp_path / "signer")
    return tmp_path / "signer"


@pytest.fixture
def other(tmp_path):
    write_key(tmp_path / "other")
    return tmp_path / "other.pub"


@pytest.mark.parametrize("name", shipped.names())
def test_a_shipped_profile_is_whole_bound_and_signing_only_adds_pins(name, key):
    scripts = shipped.manifest(name)["spec"]["scripts"]
    assert tuple(scripts) == (PHASES[2:] if name == "existing" else PHASES)
    for phase, script in scripts.items():
        assert binding(script).phases == (phase,)
        assert script.count("\nset -euo pipefail\n") == 1
        assert "source ../" not in script
    assert yaml.safe_load(kpssh("profile", "show", name)) == shipped.manifest(name)
    assert kpssh("profile", "show", name, "--phase", "join") == scripts["join"]
    assert kpssh("profile", "lint", "--verified", name) == f"{name}: ok\n"
    required = [f"--pin=KPSSH_VAR_{each}=a" for each in ("clusterName", "region") if name == "nodeadm-ssm"]
    signed = kpssh("profile", "sign", name, "--key", key, *required)
    for phase, script in yaml.safe_load(signed)["spec"]["scripts"].items():
        assert with_pins(script, {}, False) == scripts[phase]
        assert phase in ("fetch", "install", "join") or script == scripts[phase]
    assert kpssh("profile", "verify", "-", "-s", f"{key}.pub", input=signed).count(" ok\n") == len(scripts)


@needs_openssh
def test_signatures_agree_with_ssh_keygen_both_ways(key, tmp_path):
    script = "echo é \t\n\n"
    signed = yaml.safe_load(
        kpssh("profile", "sign", "-", "-k", key, input=document(scripts={"join": script}))
    )
    (tmp_path / "sig").write_text(signed["spec"]["signatures"]["join"])
    (tmp_path / "allowed").write_text(f"kpssh {key.with_suffix('.pub').read_text()}")

    def keygen(*arguments):
        command = ["ssh-keygen", "-Y", *arguments, "-n", "kpssh"]
        return subprocess.run(command, input=script, cwd=tmp_path, capture_output=True, text=True, check=True)

    assert "Good" in keygen("verify", "-f", "allowed", "-I", "kpssh", "-s", "sig").stdout
    signed["spec"]["signatures"]["join"] = keygen("sign", "-f", key).stdout
    kpssh("profile", "verify", "-", "-s", tmp_path / "allowed", input=yaml.safe_dump(signed))


def test_whatever_a_script_holds_it_still_verifies_once_written_out(key):
    chance = random.Random(3)
    for _ in range(40):
        text = "".join(chance.choices(' \t\n\n\r#:-|"\\é😀\x85\u2028\ufeff\x1ba', k=chance.randint(1, 12)))
        script = f"true\n: '{text}'" + chance.choice(["", "\n", "\n\n", " "])
        signed = kpssh("profile", "sign", "-", "-k", key, input=document(scripts={"join": script}))
        assert yaml.safe_load(signed)["spec"]["scripts"]["join"] == script
        kpssh("profile", "verify", "-", "-s", f"{key}.pub", input=signed)


def test_verify_fails_for_an_edit_a_stranger_and_an_expiry(key, other):
    def verify(signed, signer):
        return kpssh("profile", "verify", "-", "-s", signer, input=signed, status=1)

    signed = kpssh("profile", "sign", "-", "-k", key, input=document(scripts={"join": "echo one\n"}))
    assert "join script was edited" in verify(signed.replace("echo one", "echo two"), f"{key}.pub")
    assert "not in trustedSigners" in verify(signed, other)
    old = kpssh("profile", "sign", "-", "-k", key, "--expires", "2020-01-01T00:00:00Z", input=signed)
    assert "join script expired" in verify(old, f"{key}.pub")
    assert "leave ok" in verify(old, f"{key}.pub")
    renewed = kpssh("profile", "sign", "-", "-k", key, "--expires", "30d", input=old)
    assert "join ok until" in kpssh("profile", "verify", "-", "-s", f"{key}.pub", input=renewed)


def test_bind_adds_the_phase_below_the_shebang_and_other_objects_are_kept(key):
    text = document(scripts={"join": "#!/bin/bash\ntrue"}) + "---\nkind: ConfigMap\n"
    signed, kept = yaml.safe_load_all(kpssh("profile", "sign", "-", "-k", key, "--bind", input=text))
    assert signed["spec"]["scripts"]["join"] == "#!/bin/bash\n# kpssh-phase: join\ntrue"
    assert kept == {"kind": "ConfigMap"}


@pytest.mark.parametrize(
    ("script", "fault"),
    [
        ("true\nif true; then\n", "join line 3: syntax error"),
        ("# kpssh-phase: leave\n", "join: it is bound to leave"),
        ("# kpssh-expires: soon\n", "not an RFC 3339 time"),
        ("\n{{ .NodeName }}", "join line 2: a signed script cannot be a template"),
    ],
)
def test_lint_names_what_sign_refuses(key, script, fault):
    text = document(scripts={"join": script})
    assert fault in kpssh("profile", "lint", "--verified", "-", input=text, status=1)
    with pytest.raises(KpsshError, match=fault):
        kpssh("profile", "sign", "-", "-k", key, input=text)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("a: 1\n b: [", "standard input: line 2"),
        (b"\xff\x00", "not a Kubernetes object"),
        ("kind: Secret", "holds no SSHJoinProfile"),
        ("kind: SSHJoinProfile", "spec: Field required"),
        (document(scripts={"instal": "true"}), "unknown field spec.scripts.instal"),
        (document(timeouts={"join": "5 minutes"}), "spec.timeouts.join"),
    ],
)
def test_a_bad_file_is_named(text, problem):
    with pytest.raises(KpsshError, match=problem):
        kpssh("profile", "lint", "-", input=text)


def test_harden_carries_the_shim_and_only_the_keys_themselves(key, other):
    line = other.read_text().strip()
    script = kpssh("host", "harden", "--login-key", f"{line} it's $(mine)", "--signer", f"{key}.pub")
    assert shim_source() in script
    assert line in script
    assert "mine)" not in script
    assert subprocess.run(["sh", "-n"], input=script.encode()).returncode == 0


def test_harden_refuses_what_would_undo_it(key, other):
    for arguments, problem in (
        (["--signer", other], "must not sign too"),
        (["--signer", key], "private key"),
        (["--signer", f"{key}.pub", "--user", "root"], "not root"),
        (["--signer", f"{key}.pub", "--user", "a ALL=(ALL) ALL"], "cannot be the login"),
        (["--signer", f"{key}.pub", "--shim-path", "/opt/*"], "cannot be the shim's path"),
    ):
        with pytest.raises(KpsshError, match=problem):
            kpssh("host", "harden", "--login-key", other, *arguments)


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_a_key_with_a_passphrase_asks_for_it_once(tmp_path, monkeypatch, mark):
    path, answers = tmp_path / "locked", ["sesame", "wrong"]
    write_key(path).write_private_key(path, passphrase="sesame", rounds=1, ignore_few_rounds=True)
    path.write_bytes(mark + path.read_bytes())
    monkeypatch.setattr("getpass.getpass", lambda prompt: answers.pop(0))
    signed = kpssh("profile", "sign", "-", "-k", path, input=document())
    kpssh("profile", "verify", "-", "-s", f"{path}.pub", input=signed)
    with pytest.raises(KpsshError, match="passphrase"):
        kpssh("profile", "sign", "-", "-k", path, input=document())
