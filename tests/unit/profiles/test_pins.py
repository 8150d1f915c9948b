"""A signed script refuses another cluster and another download site, whoever sends them."""

import base64
import subprocess

import pytest
import yaml
from typer.testing import CliRunner

from kpssh.api.errors import KpsshError
from kpssh.api.profile import SSHJoinProfile
from kpssh.cli.main import app
from kpssh.profiles import pins, shipped
from kpssh.profiles.environment import Inputs, ProfileError, prepare
from tests.support.sshd import write_key

ENDPOINT, CA = pins.CLUSTER
URL = "KPSSH_VAR_releaseURL"
OURS = {ENDPOINT: "https://ours:6443", CA: "b3Vycw==", URL: "https://it's $(ours)"}


@pytest.fixture
def sign(tmp_path, monkeypatch):
    """On a machine with no kubeconfig."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    write_key(key := tmp_path / "signer")

    def run(source, values=(), *flags):
        words = ["profile", "sign", "-", "-k", str(key), *flags, *(f"--pin={k}={v}" for k, v in values)]
        result = CliRunner().invoke(app, words, input=yaml.safe_dump(source), catch_exceptions=False)
        return yaml.safe_load(result.stdout)

    return run


def own(join):
    spec = {"scripts": {"join": join, "leave": 'echo "${KPSSH_VAR_releaseURL:-}"'}}
    return {"kind": "SSHJoinProfile", "metadata": {"name": "p"}, "spec": spec}


def complaint(profile, phase, env, tmp_path):
    """Runs a signed script as far as the end of its pins."""
    script = profile["spec"]["scripts"][phase].partition("# kpssh-pins end")
    assert script[1]
    code = script[0].replace("/etc/kpssh", str(tmp_path))
    result = subprocess.run(["bash", "-euc", code], env=env, capture_output=True, text=True)
    assert bool(result.returncode) == bool(result.stderr)
    return result.stderr


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tls-bootstrap", [ENDPOINT, CA, "KPSSH_VAR_containerdURL", URL]),
        ("sbc", [ENDPOINT, CA, "KPSSH_VAR_containerdURL", URL]),
        ("k3s-agent", [ENDPOINT, CA, URL]),
        (
            "nodeadm-ssm",
            [ENDPOINT, CA, "KPSSH_SECRET_ACTIVATIONID", "KPSSH_VAR_clusterName", "KPSSH_VAR_region", URL],
        ),
        ("existing", []),
    ],
)
def test_each_value_that_chooses_code_is_refused_by_every_script_that_reads_it(
    name, expected, sign, tmp_path
):
    source, env = shipped.manifest(name), dict.fromkeys(expected, "ours")
    assert pins.unpinned(SSHJoinProfile.model_validate(source)) == expected
    signed = sign(source, env.items())
    assert pins.unpinned(SSHJoinProfile.model_validate(signed)) == []
    for phase in source["spec"]["scripts"].keys() & {"fetch", "install", "join"}:
        for variable in (each for each in expected if each in source["spec"]["scripts"][phase]):
            assert complaint(signed, phase, env, tmp_path) == ""
            assert f"another {variable}" in complaint(signed, phase, env | {variable: "theirs"}, tmp_path)


def test_with_no_cluster_the_sites_are_the_defaults_and_a_host_keeps_its_first_cluster(sign, tmp_path):
    signed, cluster = sign(shipped.manifest("tls-bootstrap")), {ENDPOINT: "https://ours", CA: "b3Vycw=="}
    assert (
        complaint(signed, "install", cluster, tmp_path) == complaint(signed, "join", cluster, tmp_path) == ""
    )
    assert pins.trusts_first_use(SSHJoinProfile.model_validate(signed))
    assert f"another {URL}" in complaint(signed, "install", cluster | {URL: "https://theirs"}, tmp_path)
    assert f"delete {tmp_path}/pins/{CA}" in complaint(signed, "join", cluster | {CA: "dA=="}, tmp_path)


def test_a_profile_of_ones_own_pins_every_var_but_can_always_leave(sign, tmp_path):
    source = own(f'curl "${URL}" "${ENDPOINT}" -H "$KPSSH_SECRET_PASSWORD"')
    signed = sign(source, [(URL, OURS[URL]), (URL, "https://second"), (ENDPOINT, OURS[ENDPOINT])])
    assert pins.to_pin(SSHJoinProfile.model_validate(signed)) == [ENDPOINT, URL]
    assert complaint(signed, "join", OURS, tmp_path) == complaint(signed, "leave", {}, tmp_path) == ""
    assert complaint(signed, "join", OURS | {URL: "https://second"}, tmp_path) == ""
    assert URL in complaint(signed, "join", OURS | {URL: ""}, tmp_path)
    assert URL in complaint(signed, "leave", {URL: "https://theirs"}, tmp_path)

    again = sign(signed, [(URL, "https://third"), (ENDPOINT, OURS[ENDPOINT])])
    assert again["spec"]["scripts"]["join"].count("pins begin") == 1
    assert URL in complaint(again, "join", OURS, tmp_path)


def test_a_var_that_is_added_to_a_copy_of_a_shipped_profile_is_pinned():
    copy = shipped.manifest("tls-bootstrap")
    copy["spec"]["scripts"]["install"] += 'curl "$KPSSH_VAR_agentURL" | sh\n'
    assert "KPSSH_VAR_agentURL" in pins.to_pin(SSHJoinProfile.model_validate(copy))


@pytest.mark.parametrize("is_signed", [False, True])
def test_a_k3s_token_cannot_name_another_ca_than_the_pinned_one(is_signed):
    join = shipped.script("k3s-agent", "join")
    functions = (
        join[join.index("ca_hash() {") : join.index("# list KEY")] + "kpssh_pin() { :; }\n" * is_signed
    )
    ca = b"-----BEGIN CERTIFICATE-----\n"
    env = {"KPSSH_SECRET_TOKEN": "K10theirs::node:word", CA: base64.b64encode(ca).decode()}
    token = subprocess.check_output(
        ["bash", "-euc", f'{functions}find_token; echo "$token"'], env=env, text=True
    )
    assert token == f"K10{pins.digest(ca.decode()) if is_signed else 'theirs'}::node:word\n"


def test_the_controller_names_the_change_before_it_touches_a_host(sign):
    profile = SSHJoinProfile.model_validate(sign(shipped.manifest("tls-bootstrap"), OURS.items()))
    inputs = Inputs(
        "a", "a", OURS[ENDPOINT], OURS[CA], vars={"releaseURL": "https://theirs", "k8sMinor": "1.35"}
    )
    prepare(profile, "join", inputs, verified=True)
    with pytest.raises(ProfileError, match=f"signed for another {URL}; .* sign it again"):
        prepare(profile, "install", inputs, verified=True)


def test_a_mistyped_pin_or_kubeconfig_does_not_loosen_the_pins(sign, tmp_path):
    source = shipped.manifest("k3s-agent")
    with pytest.raises(KpsshError, match=f"pins these: {ENDPOINT}"):
        sign(source, [("releaseURL", "https://ours")])
    with pytest.raises(KpsshError, match="or --pin for KPSSH_VAR_clusterName and KPSSH_VAR_region"):
        sign(shipped.manifest("nodeadm-ssm"))
    with pytest.raises(KpsshError, match="no such file"):
        sign(source, (), "--kubeconfig", str(tmp_path / "typo"))
