"""CapacityBuffers and CronJobs on the real API server, as a user would set them up."""

import pytest

from kpssh.api.buffer import CapacityBuffer
from tests.support.api import Refused, eventually
from tests.support.cluster import buffer_manifest, cron_job_manifest, template_manifest
from tests.support.commands import Commands


def test_a_buffer_holds_a_node_and_mistakes_are_named(cluster, lab):
    def status(name):
        return cluster.get(CapacityBuffer, name, "default").status

    kpssh, by_template = Commands(lab), {"podTemplateRef": {"name": "unit"}}
    for spec in (
        by_template,
        by_template | {"replicas": 1, "scalableRef": {"kind": "Job", "name": "x"}},
        {"replicas": -1},
    ):
        with pytest.raises(Refused, match=r"podTemplateRef|greater than"):
            cluster.apply(buffer_manifest("bad", **spec))
    cluster.add_pool(node_class={"wakeAhead": True})
    (host,) = cluster.add_simulated()
    cluster.add_deployment("web", 0)
    cluster.apply(
        template_manifest("unit", "300m"),
        buffer_manifest("spare", replicas=1, **by_template),
        buffer_manifest("web", replicas=1, scalableRef={"kind": "Deployment", "name": "web"}),
        buffer_manifest("typo", percentage=10, scalableRef={"kind": "Deployment", "name": "wbe"}),
        buffer_manifest("theirs", replicas=0, **by_template),
        cron_job_manifest("odd", "@every 1000h"),
        cron_job_manifest("leap", "0 0 29 2 *"),
    )
    url = f"{cluster.path(CapacityBuffer, 'theirs', 'default')}/status"
    cluster.request(
        "PATCH",
        url,
        {"status": {"replicas": 7}},
        "application/merge-patch+json",
        fieldManager="cluster-autoscaler",
    )
    assert kpssh.json("plan")["launch"] == []
    cluster.run()
    eventually(lambda: status("spare").holds("Provisioning") and status("web").holds("Provisioning"))
    cluster.wait_event("Unconsolidatable")
    assert (status("spare").pod_template_ref.name, status("theirs").replicas) == ("unit", 7)
    assert status("typo").condition("ReadyForProvisioning").reason == "ScalableRefNotFound"
    said = kpssh("why", f"host/{host}")
    assert "it is up for CapacityBuffer default/spare" in said and "CronJob default/odd" in said
    assert "Deployment default/wbe does not exist" in kpssh("why", "buffer/typo")
    assert f"on {host}" in kpssh("why", "cb", "default/web") and "-02-29T00:00:00Z" in kpssh(
        "why", "cronjob/leap"
    )
    assert f"on {host}" in kpssh("why", "buffer/web", "-n", "default")
    assert "did you mean" in kpssh("why", "cronjob/default/laep", status=1)
    assert "FitsExistingCapacity" not in lab.kubectl("get", "cb", "typo", "-o", "yaml")
    for name in ("spare", "web"):
        cluster.delete(CapacityBuffer, name, "default")
    cluster.wait_clean()
