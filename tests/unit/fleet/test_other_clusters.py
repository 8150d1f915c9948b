"""Which API server addresses show that a kubelet serves another cluster."""

import pytest

from kpssh.fleet.kubelets import _is_elsewhere


@pytest.mark.parametrize(
    ("host", "elsewhere"),
    [("192.0.2.1", False), ("127.0.0.1", False), ("192.0.2.9", True), ("0.0.0.0", True), ("[::]", True)],
)
def test_only_our_address_and_a_loopback_proxy_may_be_ours(host, elsewhere):
    assert _is_elsewhere(f"https://{host}:6443", ("https://192.0.2.1:6443",)) == elsewhere
