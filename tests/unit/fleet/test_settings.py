import pytest

from kpssh.api.errors import KpsshError
from kpssh.fleet.runtime.settings import Settings
from kpssh.fleet.runtime.supervisor import child_settings


def test_a_flag_outranks_the_environment(monkeypatch):
    monkeypatch.setenv("POOL_NAMESPACE", "env")
    monkeypatch.setenv("BATCH_IDLE_DURATION", "1m500ms")
    assert Settings.load(pool_namespace=None).pool_namespace == "env"
    assert Settings.load(pool_namespace="flag").pool_namespace == "flag"
    assert Settings.load().batch_idle_duration == 60.5


def test_a_bad_setting_is_named():
    with pytest.raises(KpsshError, match="probe_interval: 'often' is not a duration"):
        Settings.load(probe_interval="often")


def test_children_get_the_same_settings_on_ports_of_their_own():
    child = child_settings(Settings.load(probe_interval="1500ms", segment="east", health_probe_port=0), 2)
    assert (child.probe_interval, child.segment, child.bind_address) == (1.5, "east", "127.0.0.1")
    assert (child.metrics_port, child.health_probe_port, child.lease_duration) == (8100, 0, 45)


def test_what_the_user_sets_outranks_the_defaults_of_run(monkeypatch):
    monkeypatch.setenv("BIND_ADDRESS", "*")
    child = child_settings(Settings.load(lease_duration="10s"), 0)
    assert (child.bind_address, child.lease_duration) == (None, 10)
