"""etcd, the API server, the controller manager and the scheduler: the real programs, as plain processes."""

import http.client
import json
import ssl
from collections.abc import Mapping
from pathlib import Path

from kpssh.lab.errors import wait_for
from kpssh.lab.processes import Daemon
from kpssh.lab.site import GATEWAY, SERVICE_CIDR, Site

# Audit everything except the control plane's own reads, so that a denied read shows too.
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "users": ["system:apiserver"]},
        {
            "level": "None",
            "users": ["kube-scheduler", "kube-controller-manager"],
            "verbs": ["get", "list", "watch"],
        },
        {"level": "Request", "verbs": ["delete"]},  # shows their preconditions
        {"level": "Metadata"},
    ],
}


def run(site: Site, program: str, flags: Mapping[str, object]) -> None:
    argv = [str(Path(site.bin) / program), *(f"--{name}={value}" for name, value in flags.items())]
    # etcd 3.4 needs this variable on arm64, and ignores it elsewhere.
    Daemon(site, program).start(argv, {"ETCD_UNSUPPORTED_ARCH": "arm64"})


def start_etcd(site: Site) -> None:
    client, peer = (f"http://127.0.0.1:{port}" for port in site.etcd_ports)
    flags = {
        "data-dir": site.state / "etcd",
        "unsafe-no-fsync": "true",
        "listen-client-urls": client,
        "advertise-client-urls": client,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
        "heartbeat-interval": 20,  # a lone member still waits for an election
        "election-timeout": 200,
    }
    run(site, "etcd", flags)


def start_apiserver(site: Site) -> None:
    state = site.state
    (state / "audit-policy.json").write_text(json.dumps(AUDIT_POLICY))
    flags = {
        "etcd-servers": f"http://127.0.0.1:{site.etcd_ports[0]}",
        "bind-address": "0.0.0.0" if site.closed else "127.0.0.1",
        "advertise-address": GATEWAY if site.closed else "127.0.0.1",
        "endpoint-reconciler-type": "lease" if site.closed else "none",  # loopback is no valid endpoint
        "secure-port": site.port,
        "tls-cert-file": state / "kube-apiserver.crt",
        "tls-private-key-file": state / "kube-apiserver.key",
        "client-ca-file": site.ca,
        "kubelet-client-certificate": state / "kube-apiserver.crt",
        "kubelet-client-key": state / "kube-apiserver.key",
        "kubelet-preferred-address-types": "InternalIP",
        "service-account-key-file": state / "service-accounts.key",
        "service-account-signing-key-file": state / "service-accounts.key",
        "service-account-issuer": "https://kubernetes.default.svc",
        "service-cluster-ip-range": SERVICE_CIDR,
        "authorization-mode": "Node,RBAC",
        "enable-bootstrap-token-auth": "true",
        "enable-admission-plugins": "NodeRestriction",
        "allow-privileged": "true",
        "audit-policy-file": state / "audit-policy.json",
        "audit-log-path": site.logs / "audit.log",
        "audit-log-maxsize": 1024,
        "audit-log-maxbackup": 1,
    }
    run(site, "kube-apiserver", flags)


def start_clients(site: Site) -> None:
    """Starts the scheduler and the controller manager. The timers that kpssh depends on are the defaults."""
    common = {"leader-elect": "false", "secure-port": 0, "kube-api-qps": 5000, "kube-api-burst": 5000}
    run(site, "kube-scheduler", {**common, "kubeconfig": site.state / "kube-scheduler.conf"})
    flags = {
        "kubeconfig": site.state / "kube-controller-manager.conf",
        "cluster-signing-cert-file": site.state / "signer.crt",
        "cluster-signing-key-file": site.state / "ca.key",
        "root-ca-file": site.ca,
        "service-account-private-key-file": site.state / "service-accounts.key",
        "pvclaimbinder-sync-period": "1s",  # or a claim that is made with its volume can wait 15 s
        "flex-volume-plugin-dir": site.state / "flex-volumes",  # or it makes one under /usr
    }
    run(site, "kube-controller-manager", {**common, **flags})


def get(site: Site, path: str) -> bytes | None:
    """The body of a 200, or None. For polling, where kubectl would cost far more CPU."""
    context = ssl.create_default_context(cafile=site.ca)
    context.load_cert_chain(site.state / "admin.crt", site.state / "admin.key")
    connection = http.client.HTTPSConnection("127.0.0.1", site.port, timeout=30, context=context)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.read() if response.status == 200 else None
    except (OSError, http.client.HTTPException):
        return None
    finally:
        connection.close()


def wait_until_served(site: Site, path: str, *needs: str) -> None:
    """Waits for a 200. Fails at once if etcd, the API server or a process in `needs` has stopped."""

    def served() -> bool:
        for name in ("etcd", "kube-apiserver", *needs):
            Daemon(site, name).check()
        return get(site, path) is not None

    wait_for(served, f"the API server to serve {path} (logs are in {site.logs})", 120, every=0.1)
