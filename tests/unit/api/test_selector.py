import pytest

from kpssh.api.errors import KpsshError
from kpssh.api.values.selector import parse_selector

LABELS = {"rack": "2", "example.com/disk": "ssd", "blank": ""}


@pytest.mark.parametrize(
    "text",
    ["rack=2", "rack == 2, !gpu", "gpu!=yes", "rack in (1, 2),example.com/disk", "rack notin (1)", "blank="],
)
def test_selectors_that_match(text):
    assert parse_selector(text).matches(LABELS)


@pytest.mark.parametrize(
    "text", ["rack=1", "rack=2,gpu", "!rack", "rack!=2", "gpu in (a)", "rack notin (2,3)"]
)
def test_selectors_that_do_not(text):
    assert not parse_selector(text).matches(LABELS)


@pytest.mark.parametrize("text", [" ", "rack=2,", "rack:2", "rack=2 gpu=yes", "rack in 1,2", "=2"])
def test_a_mistake_is_refused_and_never_matches_everything(text):
    with pytest.raises(KpsshError, match="is not a selector"):
        parse_selector(text)
