"""User certificates, and an sshd that shares no algorithm with kpssh."""

import getpass

import asyncssh
import pytest

from kpssh.ssh import AuthFailed, BadKey, KeyExchangeFailed, Presence
from tests.support.sshd import write_key


@pytest.fixture
def login(start_sshd, ssh, tmp_path):
    """Probes an sshd that trusts a user CA, with a key that it does not know."""
    trusted, key = write_key(tmp_path / "ca"), write_key(tmp_path / "user")
    sshd = start_sshd(config=f"TrustedUserCAKeys {tmp_path}/ca.pub")

    def probe(authority=trusted, subject=key, saved=lambda text: text, **terms):
        terms = {"principals": [getpass.getuser()]} | terms
        certificate = authority.generate_user_certificate(subject, "pool", **terms).export_certificate()
        own = sshd.login(private_key=key.export_private_key(), certificate=saved(certificate))
        return ssh.probe(sshd.target(login=own), 30)

    return probe


@pytest.mark.parametrize("saved", [lambda text: text, lambda text: b"\xef\xbb\xbf " + text.strip() + b"\r\n"])
async def test_a_certificate_logs_in(login, saved):
    assert (await login(saved=saved)).cpus


@pytest.mark.parametrize(
    ("fault", "error", "advice"),
    [
        ({"saved": lambda _: None}, AuthFailed, "authorized_keys"),
        ({"valid_before": "-1h"}, AuthFailed, "expired"),
        ({"principals": ["other"]}, AuthFailed, "principal"),
        ({"authority": asyncssh.generate_private_key("ssh-ed25519")}, AuthFailed, "TrustedUserCAKeys"),
        ({"subject": asyncssh.generate_private_key("ssh-ed25519")}, BadKey, "another key"),
        ({"saved": lambda text: text[:80]}, BadKey, "damaged"),
    ],
)
async def test_a_certificate_that_fails_is_explained(login, fault, error, advice):
    with pytest.raises(error, match=advice):
        await login(**fault)


@pytest.mark.parametrize(
    "config",
    [
        "KexAlgorithms diffie-hellman-group1-sha1",
        "Ciphers 3des-cbc",
        "Ciphers aes128-ctr\nMACs hmac-md5",
        "HostKeyAlgorithms ssh-rsa",
    ],
)
async def test_an_sshd_with_no_algorithm_in_common_has_its_own_reason(start_sshd, ssh, config):
    sshd = start_sshd(config=config, host_keys=("ssh-rsa",) if "HostKey" in config else ("ssh-ed25519",))
    with pytest.raises(KeyExchangeFailed, match=r"OpenSSH.*KexAlgorithms") as caught:
        await ssh.probe(sshd.target(), 30)
    assert caught.value.presence is Presence.LOGIN_FAILED
