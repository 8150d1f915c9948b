"""The alerts and the dashboard, through Prometheus's own promtool."""

import json
import os
import shutil

import pytest

from tests.support.alerts import alert_rules, promtool
from tests.support.chart import CHART, dashboard_queries, render

pytestmark = pytest.mark.skipif(
    not (shutil.which("promtool") or os.environ.get("CI")), reason="needs promtool, of the package prometheus"
)


def test_each_alert_links_to_a_section_that_exists_and_can_be_turned_off(tmp_path):
    settings = {
        "enabled": True,
        "runbookURL": "https://wiki.example/kpssh",
        "disabled": {"KpsshDrainStuck": True},
    }
    segments = {"barn": {"power": {"enabled": False}, "probe": {"replicas": 0}}}
    rendered = render({"metrics": {"prometheusRule": settings}, "segments": segments})
    (spec,) = (each["spec"] for each in rendered if each["kind"] == "PrometheusRule")
    rules, usual = spec["groups"][0]["rules"], {each["alert"] for each in alert_rules()["groups"][0]["rules"]}
    assert usual - {each["alert"] for each in rules} == {"KpsshDrainStuck"}
    for each in rules:
        assert each["annotations"]["runbook_url"] == f"https://wiki.example/kpssh#{each['alert'].lower()}"
    page = (CHART.parents[1] / "docs/reference/troubleshooting.md").read_text()
    assert [name for name in usual if f"### {name}\n" not in page] == []
    in_the_barn = [each["labels"]["role"] for each in rules if each["labels"].get("segment") == "barn"]
    assert in_the_barn == ["provider-hosts", "reaper"]
    (tmp_path / "rules.yaml").write_text(json.dumps(spec))
    assert (checked := promtool(tmp_path, "check", "rules", "--lint-fatal", "rules.yaml")).returncode == 0, (
        checked
    )


def test_the_dashboard_asks_in_valid_promql(tmp_path):
    queries = [
        each.replace("$__rate_interval", "5m").replace("$__range", "1d") for each in dashboard_queries()
    ]
    rules = [{"record": f"query_{number}", "expr": each} for number, each in enumerate(queries)]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert (checked := promtool(tmp_path, "check", "rules", "rules.yaml")).returncode == 0, checked
