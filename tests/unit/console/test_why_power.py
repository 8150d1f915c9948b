"""What `why` advises for a host with no outlet."""

import pytest

from kpssh.console.why import _power
from tests.support import builders as b
from tests.support.fleets import snapshot


@pytest.mark.parametrize(("adoption", "command"), [(None, "add"), ("KeepNode", "adopt")])
def test_it_names_the_command_that_registered_the_host(adoption, command):
    host = b.host()
    ((_, advice),) = _power(host.but(spec=host.spec.but(adoption=adoption)), snapshot())
    assert f"`kpssh host {command} --device" in advice
