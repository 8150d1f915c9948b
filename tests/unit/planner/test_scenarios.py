"""Pods that can all be placed are all placed. `tests/lab/test_planner_agreement.py` checks such plans."""

import json
from random import Random

import pytest

from kpssh.planner.offline.assemble import assemble
from kpssh.planner.offline.objects import Objects
from kpssh.planner.offline.repository import read_repository
from kpssh.planner.plan import plan
from tests.support import builders as b
from tests.support.scenarios import KINDS


@pytest.mark.parametrize("kind", KINDS)
def test_no_pod_is_left_and_no_host_is_wasted(kind):
    for seed in range(60):
        result = (scenario := kind(Random(seed))).plan()
        assert result.unschedulable == [] and len(result.launches) <= scenario.most_launches, seed


def test_the_known_hard_cases(compat_data):
    folder = compat_data / "planner-cases"
    for name, answer in json.loads((folder / "answers.json").read_text()).items():
        result = plan(assemble(Objects(read_repository([str(folder / name)], print)), b.NOW))
        hosts = sorted(each.offer.host.name for each in result.launches)
        assert answer["launched"] in (hosts, len(hosts)) and len(result.unschedulable) == answer["pending"], (
            name
        )
