"""A blocking client for tests. It shares no code with kpssh's own, only the models."""

import base64
import json
import ssl
import tempfile
import time
from urllib.parse import urlencode

import urllib3
import yaml

from kpssh.api.names import DEFAULT_NAMESPACE

CLUSTER_SCOPED = {
    *(
        "Node",
        "Namespace",
        "PersistentVolume",
        "StorageClass",
        "VolumeAttachment",
        "CSINode",
        "PriorityClass",
    ),
    *("NodePool", "NodeClaim", "NodeOverlay", "SSHNodeClass", "SSHJoinProfile", "CustomResourceDefinition"),
    *("ClusterRole", "ClusterRoleBinding", "CertificateSigningRequest", "CSIDriver", "RuntimeClass"),
}
IN_POOL_NAMESPACE = {"SSHHost", "PowerDevice", "Secret", "Lease", "HostRecord"}


class Refused(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


# What `eventually` waits on. A cluster in memory puts its own clock here.
clock = time


def eventually(check, timeout=45, every=0.05):
    """Returns the first truthy result of `check`. An AssertionError counts as not yet."""
    deadline = clock.monotonic() + timeout
    while True:
        try:
            result = check()
            assert result, f"still {result!r} after {timeout} s"
            return result
        except AssertionError:
            if clock.monotonic() > deadline:
                raise
        clock.sleep(every)


def collection(api_version, kind, namespace=None):
    """`namespace=""` is all of them; None is where that kind usually is."""
    if namespace is None:
        namespace = DEFAULT_NAMESPACE if kind in IN_POOL_NAMESPACE else "default"
    scope = f"/namespaces/{namespace}" if namespace and kind not in CLUSTER_SCOPED else ""
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    plural = plural.replace("policys", "policies")
    return f"/{'apis' if '/' in api_version else 'api'}/{api_version}{scope}/{plural}"


class Api:
    def __init__(self, kubeconfig):
        config = yaml.safe_load(kubeconfig.read_text())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        tls = ssl.create_default_context(
            cadata=base64.b64decode(cluster["certificate-authority-data"]).decode()
        )
        with tempfile.NamedTemporaryFile() as pem:
            pem.write(
                base64.b64decode(user["client-certificate-data"]) + base64.b64decode(user["client-key-data"])
            )
            pem.flush()
            tls.load_cert_chain(pem.name)
        self.server = cluster["server"]
        self._http = urllib3.PoolManager(ssl_context=tls, maxsize=16, timeout=30)

    def request(self, method, path, body=None, content_type="application/json", headers=None, **params):
        reply = self._http.request(
            method,
            self.server + path + (f"?{urlencode(params)}" if params else ""),
            body=None if body is None else json.dumps(body, default=str),
            headers={"Content-Type": content_type, "User-Agent": "tests", **(headers or {})},
            retries=urllib3.Retry(2, allowed_methods=None, respect_retry_after_header=False),
        )
        if reply.status >= 400:
            raise Refused(reply.status, reply.data.decode())
        return json.loads(reply.data)

    def lines(self, path, **params):
        """The lines of a watch."""
        url = f"{self.server}{path}?{urlencode(params)}"
        reply = self._http.request(
            "GET", url, headers={"User-Agent": "tests"}, preload_content=False, retries=False
        )
        if reply.status >= 400:
            raise Refused(reply.status, reply.data.decode())
        yield from reply

    def path(self, model, name="", namespace=None):
        return collection(model.API_VERSION, model.KIND, namespace) + (f"/{name}" if name else "")

    def get(self, model, name, namespace=None):
        assert name, f"no name was given for a {model.KIND}"
        try:
            return model.model_validate(self.request("GET", self.path(model, name, namespace)))
        except Refused as error:
            if error.status != 404:
                raise
            return None

    def list(self, model, namespace=None, **params):
        items = self.request("GET", self.path(model, namespace=namespace), **params)["items"]
        return [model.model_validate(item) for item in items]

    def watch(self, model, version):
        """The events since a resource version, and those of the next second."""
        query = urlencode({"watch": "true", "resourceVersion": version, "timeoutSeconds": 1})
        reply = self._http.request("GET", f"{self.server}{self.path(model)}?{query}")
        return [json.loads(line) for line in reply.data.splitlines()]

    def apply(self, *manifests, **params):
        for each in manifests:
            meta = each["metadata"]
            url = f"{collection(each['apiVersion'], each['kind'], meta.get('namespace'))}/{meta['name']}"
            self.request(
                "PATCH",
                url,
                each,
                "application/apply-patch+yaml",
                fieldManager="tests",
                force="true",
                **params,
            )

    def patch(self, model, name, changes, namespace=None):
        """A patch that has `status` goes to that subresource."""
        url = self.path(model, name, namespace) + ("/status" if "status" in changes else "")
        return model.model_validate(self.request("PATCH", url, changes, "application/merge-patch+json"))

    def patch_unless_changed(self, model, name, changes):
        """For a patch that names a resourceVersion. None if the object has another."""
        try:
            return self.patch(model, name, changes)
        except Refused as error:
            if error.status != 409:
                raise
            return None

    def annotate(self, model, name, annotations, namespace=None):
        return self.patch(model, name, {"metadata": {"annotations": annotations}}, namespace)

    def delete(self, model, name, namespace=None, force=False):
        """`force` also strips finalizers, as a person in a hurry does."""
        self.delete_path(self.path(model, name, namespace), force)

    def delete_path(self, url, force=False):
        try:
            left = self.request("DELETE", url, {"gracePeriodSeconds": 0} if force else None)
            if force and left["metadata"].get("finalizers"):
                self.request("PATCH", url, {"metadata": {"finalizers": None}}, "application/merge-patch+json")
        except Refused as error:
            if error.status != 404:
                raise

    def events(self, reason=None, name=None):
        """Messages, from every namespace."""
        fields = {"reason": reason, "involvedObject.name": name}
        selector = ",".join(f"{key}={value}" for key, value in fields.items() if value)
        return [
            each["message"] for each in self.request("GET", "/api/v1/events", fieldSelector=selector)["items"]
        ]
