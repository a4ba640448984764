"""The lab's fixed addresses, dummy secrets and certificates."""

import os
import ssl
from pathlib import Path

HOST = "10.100.0.3"
AWS_PORT = 4566
MODEL_PORT = 443
IDENTITY_PORT = 8443
KUBE_PORT = 6444
METADATA_PORT = 8169
DOCKER_PORT = 2375
CONTROL_PORT = 4500

API_SERVER = "https://10.244.0.1:6443"
KUBE_FRONT = f"https://{HOST}:{KUBE_PORT}"
# One registry with two names: as this host reaches it, and as Docker and the kubelet do.
REGISTRY_URL = "http://10.244.0.1:5000"
REGISTRY_NAME = "127.0.0.1:5000"

ACCOUNT = "111122223333"
SECRET_KEY = "dummy"
BEDROCK_API_KEY = "lab-bedrock-key"
ANTHROPIC_API_KEY = "lab-anthropic-key"
OPENAI_API_KEY = "lab-openai-key"


def state_dir() -> Path:
    return Path(os.environ["LAB_STATE"])


def pki(name: str) -> Path:
    return state_dir() / "pki" / name


def server_tls() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pki("cloud.crt"), pki("cloud.key"))
    # Each run of bh opens dozens of connections at once, and would leave their session tickets unused.
    context.num_tickets = 0
    return context


def anonymous_tls() -> ssl.SSLContext:
    return ssl.create_default_context(cafile=pki("ca.crt"))


def admin_tls() -> ssl.SSLContext:
    context = anonymous_tls()
    context.load_cert_chain(pki("admin.crt"), pki("admin.key"))
    return context
