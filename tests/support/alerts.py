"""Records what the processes export, and asks promtool which of the chart's alerts that would fire."""

import json
import re
import subprocess
from collections import defaultdict
from functools import cache

from tests.support.chart import render

STEP = 60
SCOPE = {"namespace": "pool", "job": "kpssh-metrics"}


@cache
def alert_rules():
    values = {"metrics": {"prometheusRule": {"enabled": True}}}
    (rule,) = (each["spec"] for each in render(values, namespace="pool") if each["kind"] == "PrometheusRule")
    return rule


def promtool(directory, *args):
    return subprocess.run(["promtool", *args], cwd=directory, capture_output=True, text=True)


class Recording:
    def __init__(self, directory):
        self._directory, self._series, self._scrapes = directory, defaultdict(dict), 0

    def add(self, families, minutes=1):
        """One scrape, which holds for so many minutes. Of several replicas, the highest value counts."""
        for sample in (
            each for family in families for each in family.samples if each.name.startswith("kpssh_")
        ):
            labels = ",".join(f"{key}={json.dumps(value)}" for key, value in (sample.labels | SCOPE).items())
            values = self._series[f"{sample.name}{{{labels}}}"]
            for minute in range(self._scrapes, self._scrapes + minutes):
                values[minute] = max(values.get(minute, 0), float(sample.value))
        self._scrapes += minutes

    def _values(self, values):
        """Prometheus marks a series stale at the first scrape that lacks it."""
        return " ".join(
            f"{values[at]:f}" if at in values else "stale" if at - 1 in values else "_"
            for at in range(self._scrapes)
        )

    def fired(self):
        """Each alert that fired at any time, as its name and the host, pool, device or role that it names."""
        end = f"{self._scrapes - 1}m"
        query = f'count_over_time(ALERTS{{alertstate="firing"}}[{end}])'
        case = {
            "interval": "1m",
            "input_series": [
                {"series": name, "values": self._values(each)} for name, each in self._series.items()
            ],
            # promtool prints what it found only if that was not expected.
            "promql_expr_test": [
                {"expr": query, "eval_time": end, "exp_samples": [{"labels": "none", "value": 0}]}
            ],
        }
        (self._directory / "rules.yaml").write_text(json.dumps(alert_rules()))
        (self._directory / "cases.yaml").write_text(
            json.dumps({"rule_files": ["rules.yaml"], "tests": [case]})
        )
        result = promtool(self._directory, "test", "rules", "cases.yaml")
        _, found = (result.stdout + result.stderr).split("got:")
        alerts = [dict(re.findall(r'(\w+)="(.*?)"', each)) for each in re.findall(r"\{(.*?)\}", found)]
        assert all(each["namespace"] == SCOPE["namespace"] for each in alerts), alerts
        subjects = ("host", "nodepool", "device", "role", "namespace")
        return {(each["alertname"], next(filter(None, map(each.get, subjects)))) for each in alerts}
