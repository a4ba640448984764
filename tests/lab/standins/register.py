"""Tells the API server to send new pods to the Pod Identity webhook. Safe to run twice."""

import base64
import http.client
import json
import sys
from urllib.parse import urlsplit

from . import lab
from .records import Json

NAME = "pod-identity-webhook"


def configuration() -> Json:
    skipped = {
        "key": "kubernetes.io/metadata.name",
        "operator": "NotIn",
        "values": ["kube-system", "agent-sandbox-system"],
    }
    webhook = {
        "name": "pod-identity.aws.lab.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        "namespaceSelector": {"matchExpressions": [skipped]},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
        ],
        "clientConfig": {
            "url": f"https://{lab.HOST}:{lab.IDENTITY_PORT}/mutate",
            "caBundle": base64.b64encode(lab.pki("ca.crt").read_bytes()).decode(),
        },
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": NAME},
        "webhooks": [webhook],
    }


def main() -> None:
    server = http.client.HTTPSConnection(urlsplit(lab.API_SERVER).netloc, timeout=30, context=lab.admin_tls())
    server.request(
        "PATCH",
        f"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/{NAME}"
        "?fieldManager=lab&force=true",
        json.dumps(configuration()),
        {"Content-Type": "application/apply-patch+yaml"},
    )
    response = server.getresponse()
    if response.status >= 300:
        sys.exit(f"cannot register {NAME}: {response.status} {response.read().decode()}")


if __name__ == "__main__":
    main()
