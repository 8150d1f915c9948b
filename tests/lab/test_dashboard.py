"""The dashboard, in a real browser. With KPSSH_SCREENSHOTS=DIR the test leaves its screenshots there."""

import json
import os
import signal
from contextlib import closing
from pathlib import Path

import pytest

from kpssh.api import names
from kpssh.api.host import SSHHost
from kpssh.lab.processes import Daemon
from tests.support.api import eventually
from tests.support.browser import CHROMIUM, Browser
from tests.support.commands import Commands
from tests.support.power import Rack

MARKUP = "<img src=x onerror=document.title='run'>"
FIRST_LANE = "[...document.querySelector('.track')?.children ?? []].map(e => e.className)"


@pytest.fixture
def dashboard(cluster, lab):
    written = lab.audit_log.stat().st_size
    with lab.audit_log.open() as audit, Commands(lab).start("dashboard", "--port", "0") as process:
        audit.seek(written)
        process.audit = audit
        process.url = process.stdout.readline().split()[-1]
        yield process
        process.kill()


@pytest.fixture
def browser(lab, tmp_path):
    if not CHROMIUM:
        pytest.skip("chromium is not installed")
    with closing(Browser(tmp_path / "profile", lab.popen)) as browser:
        yield browser


@pytest.fixture
def look(browser, tmp_path):
    def at(name, width=1280, scheme="light"):
        browser.emulate(width, 800, scheme)
        browser.screenshot(Path(os.environ.get("KPSSH_SCREENSHOTS", tmp_path)) / f"{name}.png")
        assert browser.evaluate("document.documentElement.scrollWidth") <= width
        return browser.evaluate("getComputedStyle(document.body).backgroundColor")

    return at


def test_the_page_follows_the_fleet_and_keeps_text_as_text(cluster, dashboard, browser, look):
    cluster.run()
    browser.call("Page.navigate", url=dashboard.url)
    eventually(lambda: "There are no hosts yet" in "".join(browser.texts("#hosts")))

    cluster.add_pool(after="Never")
    (worker,), (parked,) = cluster.add_simulated(cpu=2, hold=["join"]), cluster.add_simulated()
    cluster.annotate(SSHHost, parked, {names.MAINTENANCE: MARKUP})
    eventually(lambda: browser.texts(".state") == ["Idle", "Parked"])
    cluster.add_pod("web", cpu="1500m")
    cluster.add_pod("huge", cpu="64")
    eventually(lambda: f"waiting for {worker} to finish joining" in browser.texts("#pending p"))
    cluster.sim.set(worker, hold=[])
    eventually(
        lambda: browser.texts(".state") == ["Joined", "Parked"] and len(browser.texts("#pending li")) == 1
    )

    assert "1.5/1.9" in browser.texts(".tile")[0] and "default/huge" in browser.texts("#pending")[0]
    assert browser.texts(".message") == [f'parked by "{MARKUP}"']
    assert (browser.texts("main img"), browser.evaluate("document.title")) == ([], "kpssh")
    assert "1 of 3 CPUs not joined" in browser.texts("#figures")[0]
    eventually(lambda: browser.evaluate(FIRST_LANE)[-3:] == ["Idle", "Joining", "Joined"])

    assert look("light") != look("dark", scheme="dark")
    browser.evaluate("document.getElementById('filter').focus()")
    browser.call("Input.insertText", text="parked")
    assert browser.texts(".tile h3") == [parked]

    assert browser.complaints() == []
    assert all(url.startswith(dashboard.url) for url in browser.requests())
    entries = map(json.loads, dashboard.audit.read().split("\n")[1:-1])
    verbs = {each["verb"] for each in entries if each.get("userAgent") == "kpssh-cli"}
    assert verbs == {"list", "watch"}

    dashboard.send_signal(signal.SIGINT)
    assert dashboard.wait(20) == 130
    eventually(lambda: browser.texts("#link") == ["Disconnected"])
    assert browser.texts(".tile h3") == [parked]


def test_faults_come_first_with_cause_and_fix_and_the_page_says_when_it_is_stale(
    cluster, lab, browser, look, request
):
    rack = Rack(cluster)
    cluster.add_pool(after="Never")
    (sleeper,) = rack.add_simulated(prefix="asleep")
    (dead,) = rack.add_simulated(cpu=2, prefix="worker-in-the-third-rack-by-the-door")
    rack.run()
    rack.put_to_sleep(sleeper, policy="OnDemand")
    cluster.add_pod("web", cpu="1500m")
    cluster.wait_running("web")
    cluster.add_pod("gated", schedulingGates=[{"name": "quota"}])
    cluster.add_pod("typo", nodeSelector={"dsik": "ssd"})
    cluster.sim.set(dead, ready=False)

    # It starts only now, so its timeline can come from the records alone.
    browser.call("Page.navigate", url=request.getfixturevalue("dashboard").url)
    eventually(lambda: browser.texts(".tile .state") == ["Faulty", "Asleep"])
    eventually(lambda: browser.evaluate(FIRST_LANE)[-3:] == ["Joining", "Joined", "Faulty"])
    eventually(lambda: "kWh metered" in browser.texts("#savings")[0])
    assert browser.texts(".tile h3") == [dead, sleeper] and "is not Ready" in browser.texts(".message")[0]
    assert (
        "no usable host has a label dsik" in (pending := browser.texts("#pending")[0])
        and "gate quota" in pending
    )
    look("faults")
    look("faults-phone", 360)

    browser.evaluate("document.getElementById('filter').focus()")
    browser.press("Tab", "Enter")
    eventually(lambda: browser.texts("#detail .pods li") == ["default/web"])
    assert "Fix: look at its kubelet's journal" in browser.texts("#detail .fault")[0]
    assert any("default/web" in cause for cause in browser.texts("#detail .entries .cause"))
    look("detail-phone", 360)
    look("detail")
    browser.press("Escape")
    eventually(lambda: browser.evaluate("document.activeElement.dataset.host") == dead)

    os.kill(server := Daemon(lab.site, "kube-apiserver").pid, signal.SIGSTOP)
    try:
        eventually(lambda: browser.texts("#link")[0].startswith("Stale since"))
        assert "API server" in browser.texts("#stale")[0] and browser.texts("#warnings li") == []
        look("stale")
    finally:
        os.kill(server, signal.SIGCONT)
    cluster.sim.set(dead, ready=True)
    eventually(lambda: browser.texts("#link, .tile .state") == ["Live", "Asleep", "Joined"], 90)
    assert browser.complaints() == []
