# shellcheck shell=bash
# Installs the lab's parts. A step runs again only when its inputs or its recipe change.

KUBERNETES_VERSION=1.34.3
ACTIONLINT_VERSION=1.7.12
CLAUDE_CODE_VERSION=2.1.310
GO_TOOLCHAIN=go1.27.4
GVISOR_MODULE=gvisor.dev/gvisor@v0.0.0-20261203234649-79e94b173005
# gVisor's shim speaks a task API that Debian's containerd 1.6 lacks.
CONTAINERD_MODULE=github.com/containerd/containerd/v2@v2.1.5
ENFORCER_MODULE=sigs.k8s.io/kube-network-policies@v0.8.0
AGENT_SANDBOX_MODULE=sigs.k8s.io/agent-sandbox@$AGENT_SANDBOX_VERSION

DEBIAN_PACKAGES=(
  busybox-static ca-certificates chromium conntrack containerd containernetworking-plugins curl
  debian-archive-keyring dnsmasq-base docker-registry docker.io etcd-server gcc git groff-base iproute2
  iptables jq libc6-dev mmdebstrap nftables openssl procps python3-venv runc shellcheck tmux
)

install_all() {
  [[ $(uname -m) == x86_64 ]] || die "the lab needs an x86-64 machine"
  mkdir -p "$LAB_CACHE"/{bin,go,stamps}
  (
    flock 9
    cd "$LAB_CACHE" || exit
    install_debian_packages
    once claude-code fetch_claude_code "$CLAUDE_CODE_VERSION"
    once kubernetes install_conda_packages "$KUBERNETES_VERSION" "$ACTIONLINT_VERSION"
    once gvisor build_gvisor "$GVISOR_MODULE"
    once containerd build_containerd "$CONTAINERD_MODULE"
    once enforcer build_enforcer "$ENFORCER_MODULE"
    once agent-sandbox build_agent_sandbox "$AGENT_SANDBOX_MODULE"
    once venv install_venv venv requirements.txt "$(digest <"$LAB_DIR/requirements.txt")"
    once ministack install_venv ministack requirements-ministack.txt \
      "$(digest <"$LAB_DIR/requirements-ministack.txt")"
    ensure_ca
    once base-rootfs bootstrap_rootfs base ca-certificates
    once python-rootfs bootstrap_rootfs python ca-certificates,procps,python3
    once images build_images "$(cat stamps/{enforcer,agent-sandbox,*-rootfs} ca/ca.crt "$LAB_DIR/lib/images.sh" | digest)"
  ) 9>"$LAB_CACHE/install.lock"
}

digest() { sha256sum | cut -d' ' -f1; }

# once NAME FUNCTION ARGS...
once() {
  local name=$1 stamp=$LAB_CACHE/stamps/$1 recipe
  shift
  recipe=$({ echo "$*" && declare -f "$1"; } | digest)
  [[ -f $stamp && $(<"$stamp") == "$recipe" ]] && return
  say "installing $name"
  rm -f "$stamp"
  "$@" >&2
  echo "$recipe" >"$stamp"
}

need() { command -v "$1" >/dev/null || die "$1 is missing: $2"; }

install_debian_packages() {
  need apt-get "the lab needs Debian or Ubuntu"
  local installed package missing=()
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n')
  for package in "${DEBIAN_PACKAGES[@]}"; do
    grep -qxF "installed $package" <<<"$installed" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "installing ${missing[*]}"
  (
    # The lab starts its own daemons; the packages must not start theirs on the host.
    if [[ ! -e /usr/sbin/policy-rc.d ]]; then
      trap 'rm -f /usr/sbin/policy-rc.d' EXIT
      printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
      chmod +x /usr/sbin/policy-rc.d
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -o DPkg::Lock::Timeout=300 \
      --no-install-recommends "${missing[@]}"
  ) >&2
}

# Laid out as a registry's tarball address, so that a static web server can play npm.
fetch_claude_code() {
  need npm "install Node.js"
  local name=claude-code-linux-x64 folder=$LAB_CACHE/npm/@anthropic-ai/claude-code-linux-x64/-
  mkdir -p "$folder"
  npm pack --silent --pack-destination "$folder" "@anthropic-ai/$name@$1"
  mv "$folder/anthropic-ai-$name-$1.tgz" "$folder/$name-$1.tgz"
}

install_conda_packages() {
  need micromamba "see https://mamba.readthedocs.io"
  local verb=create tool
  [[ ! -d $LAB_CACHE/conda/conda-meta ]] || verb=install
  micromamba "$verb" -q -y -p "$LAB_CACHE/conda" --override-channels -c conda-forge \
    "kubernetes-server=$1" "kubernetes-node=$1" "kubernetes-client=$1" "actionlint=$2"
  for tool in kubectl actionlint; do
    ln -sf "$LAB_CACHE/conda/bin/$tool" "$LAB_CACHE/bin/$tool"
  done
  # The client that matches the lab's daemon, whatever else the machine has.
  ln -sf /usr/bin/docker "$LAB_CACHE/bin/docker"
}

pinned_go() {
  need go "install Go 1.21 or later, which fetches $GO_TOOLCHAIN by itself"
  GOTOOLCHAIN=$GO_TOOLCHAIN GOWORK=off CGO_ENABLED=0 go "$@"
}

module_folder() { pinned_go mod download -json "$1" | jq -er '.Dir // error(.Error)'; }

# go_build FOLDER PACKAGE OUTPUT [FLAGS...]
go_build() {
  pinned_go build -C "$1" -p "$(build_jobs)" -mod=readonly -trimpath -buildvcs=false -ldflags='-s -w' \
    "${@:4}" -o "$LAB_CACHE/go/$3" "$2"
}

build_gvisor() {
  local source helper copy=$LAB_CACHE/gvisor-source
  source=$(module_folder "$1")
  go_build "$source" ./runsc runsc
  # The shim gives up unless it may lower its own OOM score, which takes CAP_SYS_RESOURCE.
  # A lab has no claim to that protection, so a copy of the source asks for the default score.
  rm -rf "$copy"
  cp -r --no-preserve=mode "$source" "$copy"
  sed -Ei 's/(SetOOMScore\(cmd.Process.Pid), [^)]+\)/\1, 0)/' "$copy/pkg/shim/v1/manager.go"
  go_build "$copy" ./shim containerd-shim-runsc-v1
  rm -rf "$copy"
  go_build "$source" ./runsc/cmd/sentry gvisor-bin/gvisor_sentry
  # runsc also expects these freestanding C programs beside it.
  for helper in prewarmer:gvisor-sentry-prewarmer fdparking:runsc-fd-parking procumounter:gvisor-proc-umounter; do
    gcc -O2 -static -nostdlib -ffreestanding -fno-stack-protector \
      -o "$LAB_CACHE/go/gvisor-bin/${helper#*:}" "$source/runsc/${helper%:*}/${helper%:*}.c"
  done
}

build_containerd() {
  local source program
  source=$(module_folder "$1")
  for program in containerd containerd-shim-runc-v2; do
    go_build "$source" "./cmd/$program" "$program" -tags no_btrfs,no_devmapper,no_zfs,no_tracing
  done
}

build_enforcer() {
  local source
  source=$(module_folder "$1")
  go_build "$source" ./cmd kube-network-policies
}

build_agent_sandbox() {
  local source
  source=$(module_folder "$1")
  go_build "$source" ./cmd/agent-sandbox-controller agent-sandbox-controller
  go_build "$source" ./packages/sandboxd/cmd/sandboxd sandboxd
  "$LAB_CACHE/bin/kubectl" kustomize "$source/k8s" |
    sed "s|image: ko://.*|image: 127.0.0.1:5000/agent-sandbox/agent-sandbox-controller:${1#*@}|" \
      >"$LAB_CACHE/agent-sandbox.yaml"
}

# install_venv NAME REQUIREMENTS DIGEST: the digest only makes `once` notice an edit.
install_venv() {
  [[ -x $LAB_CACHE/$1/bin/pip ]] || /usr/bin/python3 -m venv "$LAB_CACHE/$1"
  "$LAB_CACHE/$1/bin/pip" install -q -r "$LAB_DIR/$2"
}
