# shellcheck shell=bash
# The whole environment of a process in the lab. Only TERM comes from the caller.

# Fills the array LAB_ENV, for `env -i`.
# shellcheck disable=SC2034
lab_environment() {
  LAB_ENV=(
    "PATH=$LAB_CACHE/bin:$LAB_CACHE/venv/bin:$SYSTEM_PATH"
    "HOME=$LAB_STATE/home"
    "TERM=${TERM:-dumb}"
    LANG=C.UTF-8
    "PYTHONPATH=$LAB_DIR"
    PYTHONDONTWRITEBYTECODE=1
    # Most of the lab is Go programs. With rarer garbage collection they take more memory and less processor time.
    GOGC=400
    "LAB_STATE=$LAB_STATE"
    "LAB_CACHE=$LAB_CACHE"
    "LAB_REPO=$LAB_REPO"

    "KUBECONFIG=$LAB_STATE/kubeconfig"
    "DOCKER_HOST=unix://$LAB_RUN/docker.sock"
    "SSL_CERT_FILE=$LAB_STATE/pki/ca.crt"

    "AWS_CA_BUNDLE=$LAB_STATE/pki/ca.crt"
    AWS_EC2_METADATA_DISABLED=true
    AWS_ACCESS_KEY_ID=AKIALABOPERATOR00000
    AWS_SECRET_ACCESS_KEY=dummy
    AWS_REGION=us-west-2
    AWS_ENDPOINT_URL=http://10.100.0.3:4566
    AWS_ENDPOINT_URL_S3=http://10.100.0.3:8333

    CLUSTER_NAME=lab
    RUNTIME_CLASS=gvisor
    HANDS_IMAGE=127.0.0.1:5000/lab/python:1
    "SANDBOXD_IMAGE=127.0.0.1:5000/lab/sandboxd:$AGENT_SANDBOX_VERSION"
    BRAIN_BASE_IMAGE=127.0.0.1:5000/lab/base:1
    RUNS_IMAGE=127.0.0.1:5000/lab/runs:1
    HANDS_CPU=10m
    HANDS_MEMORY=32Mi
    # The lab's enforcer leaves no new pod open.
    NETWORK_SETTLE_TIME=0
    NPM_REGISTRY=http://10.100.0.2/npm
    BEDROCK_ENDPOINT=https://aws.lab.test

    # Every probe aims at one of the lab's own hosts.
    PROBE_DNS_NAME=outside.lab.test
    PROBE_TCP=10.100.0.2:80
    "PROBE_TCP6=[fd00:100::2]:80"
    PROBE_UDP=10.100.0.2:53
    PROBE_METADATA=10.100.0.3:8169
  )
}
