"""The pool's key goes into authorized_keys, and comes out again with the rest as it was."""

import os
from pathlib import Path

import pytest

from kpssh.console import keys
from kpssh.ssh import SSHError
from tests.support import builders as b
from tests.support.sshd import write_program

KEY = "ssh-ed25519 AAAA+/= kpssh"


@pytest.fixture
def file(tmp_path, monkeypatch):
    """`ssh` runs its command here, in a home of the test's own."""
    write_program(tmp_path / "ssh", 'for command; do :; done; exec sh -c "$command"')
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    return tmp_path / ".ssh/authorized_keys"


@pytest.mark.parametrize("before", [None, "a\n", "a", "a\r\n\n# note *\n\n", "ssh-ed25519 AAAA+/= mine\n"])
def test_the_file_is_the_same_to_the_byte_afterwards(file, before):
    if before:
        file.write_bytes(before.encode())
    keys.copy_key(b.host(), KEY, Path("/proc/sys/kernel/random/boot_id").read_text().strip())
    assert KEY in file.read_text().splitlines() and keys.take_key_back(b.host(), KEY)
    assert (file.read_bytes().decode() if file.exists() else None) == before


@pytest.mark.parametrize("before", ["a\n", "a"])
def test_a_key_that_was_added_later_keeps_a_line_of_its_own(file, before):
    file.write_text(before)
    keys.copy_key(b.host(), KEY)
    file.write_text(file.read_text() + "later\n")
    assert keys.take_key_back(b.host(), KEY) and file.read_text() == "a\nlater\n"


def test_another_machine_does_not_get_the_key(file):
    with pytest.raises(SSHError, match="a different machine"):
        keys.copy_key(b.host(), KEY, "another-boot")
    assert not file.exists()
