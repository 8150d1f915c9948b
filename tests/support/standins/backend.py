"""What the stand-ins for nodeadm and k3s talk to: a release site, SSM, EKS and a k3s server.

It runs inside the lab's network, refuses what the real ones are documented to refuse, and signs node
certificates with the lab's authority. Its arguments are the lab's directory and its own.
"""

import base64
import hashlib
import io
import json
import re
import secrets
import ssl
import sys
import tarfile
import threading
import time
import urllib.error
import urllib.request
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kpssh.api import names
from kpssh.api.core import Node
from kpssh.lab.site import GATEWAY, Site
from tests.support.api import Api
from tests.support.api import Refused as ApiRefused

SITE, STATE = Site.load(Path(sys.argv[1])), Path(sys.argv[2])
API = Api(SITE.kubeconfig)
PASSWORDS = {}


class Refused(Exception):
    pass


def require(holds, problem):
    if not holds:
        raise Refused(problem)


def only(mapping, *fields):
    require(mapping.keys() <= set(fields), f"unknown fields {sorted(mapping.keys() - set(fields))}")
    return mapping


def told():
    """What the test has set up: `activation`, `expired`, `agent_token`, `dual_stack`."""
    return json.loads((STATE / "told.json").read_text())


def note(event):
    with (STATE / "journal").open("a") as journal:
        print(event, file=journal)


def credentials(node, folder, kubeconfig):
    pem = serialization.Encoding.PEM
    authority = serialization.load_pem_private_key((SITE.state / "ca.key").read_bytes(), None)
    issuer = x509.load_pem_x509_certificate(SITE.ca.read_bytes()).subject
    subject = x509.Name.from_rfc4514_string(f"CN=system:node:{node},O=system:nodes")
    key, now, day = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC), timedelta(days=1)
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, now - day, now + day)
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    user = {
        "client-certificate": f"{folder}/client-kubelet.crt",
        "client-key": f"{folder}/client-kubelet.key",
    }
    ca = base64.b64encode(SITE.ca.read_bytes()).decode()
    config = {
        "current-context": "x",
        "contexts": [{"name": "x", "context": {"cluster": "x", "user": "x"}}],
        "clusters": [{"name": "x", "cluster": {"server": SITE.endpoint, "certificate-authority-data": ca}}],
        "users": [{"name": "x", "user": user}],
    }
    return {
        user["client-certificate"]: builder.sign(authority, hashes.SHA256()).public_bytes(pem).decode(),
        user["client-key"]: private.decode(),
        kubeconfig: json.dumps(config),
    }


def node_config(body):
    config = only(yaml.safe_load(body), "apiVersion", "kind", "spec")
    require((config["apiVersion"], config["kind"]) == ("node.eks.aws/v1alpha1", "NodeConfig"), "wrong kind")
    spec = only(config["spec"], "cluster", "hybrid", "kubelet")
    cluster = only(spec["cluster"], "name", "region")
    ssm = only(only(spec["hybrid"], "ssm")["ssm"], "activationId", "activationCode")
    flags = only(spec.get("kubelet", {}), "flags").get("flags", [])
    require(not any("hostname-override" in flag for flag in flags), "hostname-override is not supported")
    require(re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", ssm["activationId"]), "malformed id")
    require(20 <= len(ssm["activationCode"]) <= 250, f"malformed code {ssm['activationCode']}")
    return cluster, ssm, flags


def register(body):
    cluster, ssm, _ = node_config(body)
    # These repeat the code, so that a test can see it redacted.
    require(ssm == told()["activation"], f"InvalidActivation: {ssm['activationCode']}")
    require(not told().get("expired"), f"ActivationExpired: {ssm['activationCode']}")
    instance = f"mi-0{secrets.token_hex(8)}"
    note(f"registered {instance}")
    registration = {"ManagedInstanceID": instance, "Region": cluster["region"]}
    return {"/var/lib/amazon/ssm/registration": json.dumps(registration, separators=(",", ":"))}


def configure(instance, body):
    cluster, _, flags = node_config(body)
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "providerID": f"eks-hybrid:///{cluster['region']}/{cluster['name']}/{instance}",
        "cgroupDriver": "systemd",
        "kubeReserved": {"cpu": "70m", "memory": "1Gi"},
        "failSwapOn": False,
        "imageGCHighThresholdPercent": 100,
    }
    flags = [f"--hostname-override={instance}", "--node-labels=eks.amazonaws.com/compute-type=hybrid", *flags]
    return {
        "/etc/kubernetes/kubelet/config.json": json.dumps(config),
        "/etc/eks/kubelet/environment": f'NODEADM_KUBELET_ARGS="{" ".join(flags)}"\n',
        **credentials(instance, "/etc/eks", "/var/lib/kubelet/kubeconfig"),
    }


def groups_of(token):
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    request = urllib.request.Request(
        f"{SITE.endpoint}/apis/authentication.k8s.io/v1/selfsubjectreviews",
        json.dumps(review).encode(),
        {"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
    )
    https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=SITE.ca))
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({}), https).open(request) as reply:
            return json.load(reply)["status"]["userInfo"]["groups"]
    except urllib.error.HTTPError:
        return []


def k3s_controllers():
    """The server forgets a deleted Node's password. Its cloud controller takes Nodes that await one."""
    known, waiting = set(), "node.cloudprovider.kubernetes.io/uninitialized"
    while True:
        nodes = {node.name: node for node in API.list(Node)}
        for name in known - nodes.keys():
            PASSWORDS.pop(name, None)
        known = set(nodes)
        for node in (each for each in nodes.values() if each.has_taint(waiting)):
            meta = {"resourceVersion": node.metadata.resource_version, "labels": {names.INSTANCE_TYPE: "k3s"}}
            spec = {"providerID": node.spec.provider_id or f"k3s://{node.name}"}
            spec["taints"] = [taint.dump() for taint in node.spec.taints if taint.key != waiting]
            with suppress(ApiRefused):
                API.patch(Node, node.name, {"metadata": meta, "spec": spec})
        time.sleep(0.2)


def join_k3s(body, headers):
    keys = ("server", "token", "node-name", "node-ip", "flannel-iface", "node-label+", "node-taint+")
    config = only(yaml.safe_load(body), *keys, "kubelet-arg+")
    addresses = config.get("node-ip", headers["Own-Addresses"])
    require("," in addresses or not told().get("dual_stack"), "node-ip must share the same IP version")
    node, holder = config["node-name"], headers.get("Certificate-Of")
    require(config["server"] == SITE.endpoint, "wrong server")
    ca_hash, _, secret = config["token"].partition("::")
    require(ca_hash == f"K10{hashlib.sha256(SITE.ca.read_bytes()).hexdigest()}", "CA hash does not match")
    if holder:
        require(holder == node, "header node name does not match auth node name")
        require(API.get(Node, node), "unable to verify node identity")
        way = "certificate"
    elif secret.startswith("node:"):
        require(secret == f"node:{told().get('agent_token')}", f"not authorized: {secret}")
        way = "agent-token"
    else:
        require("system:bootstrappers" in groups_of(secret), f"not authorized: {secret}")
        way = "bootstrap-token"
    require(
        PASSWORDS.setdefault(node, headers["Node-Password"]) == headers["Node-Password"], "wrong password"
    )
    note(f"{way} {node}")
    agent = headers["Agent-Dir"]
    flags = {
        "kubeconfig": f"{agent}/kubelet.kubeconfig",
        "cert-dir": agent,
        "hostname-override": node,
        "node-ip": addresses,
        "node-labels": ",".join(config.get("node-label+", [])),
        "register-with-taints": ",".join(config["node-taint+"]),
        "cloud-provider": "external",
        "cgroup-driver": "cgroupfs",
        "fail-swap-on": "false",
        "image-gc-high-threshold": "100",
        **dict(argument.split("=", 1) for argument in config["kubelet-arg+"]),
    }
    # The lab's disk is as full as this machine's, which must not evict anything.
    lines = "".join(f"--{name}={value}\n" for name, value in flags.items()).replace("<5%", "<1Mi")
    return {f"{agent}/kubelet-flags": lines, **credentials(node, agent, flags["kubeconfig"])}


class Handler(SimpleHTTPRequestHandler):
    def __init__(self, *args):
        super().__init__(*args, directory=STATE / "releases")

    def files(self, body):
        match self.path.split("/")[1:]:
            case ["ssm", "register"]:
                return register(body)
            case ["ssm", "deregister"]:
                note(f"deregistered {json.loads(body)['ManagedInstanceID']}")
                return {}
            case ["eks", "configure", instance]:
                return configure(instance, body)
            case ["k3s", "join"]:
                return join_k3s(body, self.headers)
        raise Refused(f"there is no {self.path}")

    def do_POST(self):
        reply, status = io.BytesIO(), 200
        try:
            files = self.files(self.rfile.read(int(self.headers["Content-Length"])))
            with tarfile.open(fileobj=reply, mode="w") as archive:
                for path, text in files.items():
                    entry = tarfile.TarInfo(path.lstrip("/"))
                    entry.size = len(text.encode())
                    archive.addfile(entry, io.BytesIO(text.encode()))
        except (Refused, KeyError, yaml.YAMLError) as error:
            reply, status = io.BytesIO(f"{type(error).__name__}: {error}\n".encode()), 400
        self.send_response(status)
        self.end_headers()
        self.wfile.write(reply.getvalue())

    def log_message(self, *_):
        pass


threading.Thread(target=k3s_controllers, daemon=True).start()
with HTTPServer((GATEWAY, 0), Handler) as server:
    print(server.server_port, flush=True)
    server.serve_forever()
