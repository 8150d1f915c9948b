"""No process outlives `kpssh run`."""

import os
import subprocess
from functools import partial

import pytest

from kpssh.fleet.runtime.supervisor import end_with_parent


@pytest.mark.parametrize(("is_its_parent", "said"), [(True, b"ran\n"), (False, b"")])
def test_a_child_whose_parent_died_during_the_fork_does_not_start(is_its_parent, said):
    guard = partial(end_with_parent, os.getpid() if is_its_parent else os.getppid())
    assert subprocess.run(["echo", "ran"], preexec_fn=guard, capture_output=True).stdout == said
