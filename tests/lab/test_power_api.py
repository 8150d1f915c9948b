"""The inward webhook API, through curl."""

import json
from functools import partial

from kpssh.api import names
from kpssh.api.core import Secret
from kpssh.api.host import SSHHost
from kpssh.power.webapi.routes import ACTIONS
from tests.support.api import eventually
from tests.support.power import Rack

TOKEN, CI_TOKEN = "0123456789abcdef-token", "a-token-for-the-runners"


class Client:
    def __init__(self, lab, process):
        port = eventually(lambda: process.logged("serving the webhook API"))[-1]["port"]
        self.lab, self.url = lab, f"http://127.0.0.1:{port}"

    def __call__(self, method, path, *flags, token=TOKEN):
        argv = ["curl", "-s", "-X", method, "-w", "\n%{http_code}", "-H", f"Authorization: Bearer {token}"]
        body, _, status = self.lab.run([*argv, *flags, self.url + path]).stdout.rpartition("\n")
        return int(status), json.loads(body or "null")


def test_every_replica_serves_requests_while_there_is_a_token(cluster, tmp_path, request):
    rack = Rack(cluster)
    (host,), (plain,) = rack.add_simulated(), cluster.add_simulated()
    cluster.run(("probe",))
    replicas = [cluster.start("power", "--webhook-port=0") for _ in range(2)]
    rack.wait("On", host)
    for each in replicas:
        assert not each.wait_ready().logged("webhook API")
    cluster.add_secret("kpssh-webhook", token=TOKEN + "\n")
    (standby,) = [each for each in replicas if not each.leases()]
    call = Client(cluster.lab, standby)

    paths = call("GET", "/openapi.json")[1]["paths"]
    assert set(paths) == {
        "/v1/hosts",
        "/v1/hosts/{name}",
        *(f"/v1/hosts/{{name}}/{each}" for each in ACTIONS),
    }
    assert [each["name"] for each in call("GET", "/v1/hosts")[1]["hosts"]] == [host, plain]
    for path, flags, status in (
        ("nobody/sleep", (), 404),
        (f"{host}/explode", (), 404),
        (f"{host}/sleep?wait=soon", (), 400),
        (f"{host}/sleep?wiat=1m", (), 400),
        (f"{host}/sleep", ("-d", "x" * 5000), 413),
        (f"{plain}/sleep", (), 409),
        (f"{plain}/park?halt=true", (), 400),
    ):
        assert call("POST", f"/v1/hosts/{path}", *flags)[0] == status, path
    statuses = [call("POST", f"/v1/hosts/{host}/sleep", token="wrong")[0] for _ in range(25)]
    assert statuses[0] == 401 and set(statuses) == {401, 429}
    assert not any(each.annotations for each in cluster.hosts())

    # The UPS script, on battery and back.
    (header := tmp_path / "header").write_text(f"Authorization: Bearer {TOKEN}\n")
    ups = {"KPSSH_URL": call.url, "KPSSH_HEADER_FILE": str(header), "KPSSH_HOSTS": host}
    for event in ("ONBATT", "ONLINE"):
        done = cluster.lab.run(
            [request.config.rootpath / "hooks/ups-shutdown.sh"], ups | {"NOTIFYTYPE": event}
        )
        assert done.returncode == 0 and json.loads(done.stdout)["host"]["power"]["state"] == "Off", done
    assert call("POST", f"/v1/hosts/{host}/wake?wait=30s")[1]["host"]["state"] == "Available"
    assert call("POST", f"/v1/hosts/{host}/cycle?wait=30")[0] == 200
    assert rack.moves(host) == ["off", "on", "off", "on"]
    assert call("POST", f"/v1/hosts/{host}/sleep?force=true")[0] == 202
    assert call("GET", f"/v1/hosts/{host}")[1]["request"] == "force-sleep"
    rack.wait("Off", host)

    # A person's hold outranks the caller's.
    rack.finish(rack.command("sleep", host, "--reason", "noisy"))
    assert [call("POST", f"/v1/hosts/{host}/{action}")[0] for action in ("auto", "wake")] == [409, 409]
    assert call("GET", f"/v1/hosts/{host}")[1]["request"] == "sleep"
    rack.finish(rack.command("park", host, "--reason", "lid off"))
    rack.finish(rack.command("auto", host))
    status, reply = call("POST", f"/v1/hosts/{host}/wake")
    assert status == 409 and "lid off" in reply["error"] and not rack.switch.is_on(host)

    # A hook that switches power itself.
    assert call("POST", f"/v1/hosts/{plain}/park?wait=30s")[1]["host"]["parkedBy"] == "hook"
    status, reply = call("POST", f"/v1/hosts/{plain}/park?wait=30s&halt=true&grace=1s")
    assert status == 200 and cluster.sim.state(plain)["halted"], reply
    assert call("POST", f"/v1/hosts/{plain}/park?wait=30s&halt=true")[0] == 409
    assert call("POST", f"/v1/hosts/{plain}/unpark?wait=1s")[0] == 504
    cluster.sim.reboot(plain)
    assert call("POST", f"/v1/hosts/{plain}/unpark?wait=30s")[0] == 200
    cluster.annotate(SSHHost, plain, {names.MAINTENANCE: "new disk"})
    assert call("POST", f"/v1/hosts/{plain}/unpark")[0] == 409

    # Further tokens, of which one has a mistake.
    limited = {"token.ci": CI_TOKEN, "token.ci.hosts": f"{host}*", "token.ci.actions": "wake,auto"}
    cluster.add_secret("kpssh-webhook", token=TOKEN, **limited, **{"token.ups": "short"})
    assert cluster.wait_event("TokenDisabled", saying="`token.ups` is disabled")
    rack.finish(rack.command("unpark", host))
    ci = partial(call, token=CI_TOKEN)
    assert [each["name"] for each in eventually(lambda: ci("GET", "/v1/hosts")[1].get("hosts"))] == [host]
    refused = (f"{host}/sleep", f"{plain}/wake", "nobody/wake", f"{host}/wake")
    # The last is refused because it would end this other token's sleep.
    assert call("POST", f"/v1/hosts/{host}/sleep")[0] == 202
    assert [ci("POST", f"/v1/hosts/{path}")[0] for path in refused] == [403, 403, 403, 409]
    assert [each["token"] for each in standby.logged("refused a call") if each.get("token") == "ci"] == [
        "ci"
    ] * 4
    assert standby.logged("refused a call with no valid token")
    assert call("POST", f"/v1/hosts/{host}/auto")[0] == 202
    assert ci("POST", f"/v1/hosts/{host}/wake?reason=a%0Ab")[0] == 400
    assert ci("POST", f"/v1/hosts/{host}/wake?reason=build%207")[1]["host"]["requestedBy"] == "ci"
    assert "the webhook API, as ci (build 7)" in cluster.kpssh("why", f"host/{host}")

    cluster.delete(Secret, "kpssh-webhook")
    eventually(lambda: call("GET", "/v1/hosts")[0] == 0)
    assert not any(each in standby.log.read_text() for each in (TOKEN, CI_TOKEN))
