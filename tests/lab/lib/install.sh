# shellcheck shell=bash
# Installs the lab's parts. A step runs again only when its inputs or its recipe change.

KUBERNETES_VERSION=1.34.3
CRUN_VERSION=1.27
SEAWEEDFS_VERSION=4.18
ACTIONLINT_VERSION=1.7.12
CLAUDE_CODE_VERSION=2.1.310
# The newest Verdaccio needs Node.js 22.
VERDACCIO_VERSION=6.1.6
GO_TOOLCHAIN=go1.27.4
GVISOR_MODULE=gvisor.dev/gvisor@v0.0.0-20261203234649-79e94b173005
# gVisor's shim speaks a task API that Debian's containerd 1.6 lacks.
CONTAINERD_MODULE=github.com/containerd/containerd/v2@v2.1.5
ENFORCER_MODULE=sigs.k8s.io/kube-network-policies@v0.8.0
AGENT_SANDBOX_MODULE=sigs.k8s.io/agent-sandbox@$AGENT_SANDBOX_VERSION

LAB_PACKAGES=(
  busybox-static ca-certificates conntrack containerd containernetworking-plugins curl debian-archive-keyring
  dnsmasq-base docker-registry docker.io etcd-server gcc iproute2 iptables jq libc6-dev mmdebstrap nftables openssl
  procps python3-venv runc
)
TEST_PACKAGES=(chromium fcgiwrap git groff-base nginx-light shellcheck)

# The next four functions list the steps. Each calls `VISIT NAME FUNCTION ARGS...` for every step in it, so that
# `once` can run the steps and prerequisites.sh can ask which of them are still to do.

kubernetes_steps() {
  "$1" kubernetes install_kubernetes "$KUBERNETES_VERSION"
  # Debian's crun is too old for this containerd.
  "$1" crun install_conda_packages "crun=$CRUN_VERSION"
  "$1" seaweedfs install_conda_packages "seaweedfs=$SEAWEEDFS_VERSION"
}

go_steps() {
  "$1" gvisor build_gvisor "$GVISOR_MODULE"
  "$1" containerd build_containerd "$CONTAINERD_MODULE"
  "$1" enforcer build_enforcer "$ENFORCER_MODULE"
  "$1" agent-sandbox build_agent_sandbox "$AGENT_SANDBOX_MODULE"
  "$1" admission-policy copy_admission_policy "$AGENT_SANDBOX_MODULE"
}

download_steps() {
  "$1" claude-code-x64 fetch_claude_code x64 "$CLAUDE_CODE_VERSION"
  "$1" standin-packages install_venv venv requirements-standins.txt "$(digest <"$LAB_DIR/requirements-standins.txt")"
  "$1" ministack install_venv ministack requirements-ministack.txt "$(digest <"$LAB_DIR/requirements-ministack.txt")"
  "$1" base-rootfs bootstrap_rootfs base ca-certificates
  "$1" python-rootfs bootstrap_rootfs python ca-certificates,git,procps,python3
  "$1" tools-rootfs bootstrap_rootfs tools ca-certificates,curl,git,npm,procps,python3-pip,python3-venv
}

# Only the tests, the benchmarks and the linters need these.
test_tool_steps() {
  "$1" claude-code-arm64 fetch_claude_code arm64 "$CLAUDE_CODE_VERSION"
  "$1" arm64-rootfs extract_arm64_rootfs
  "$1" actionlint install_actionlint "$ACTIONLINT_VERSION"
  "$1" verdaccio install_verdaccio "$VERDACCIO_VERSION"
  "$1" scanners install_venv scanners requirements-scanners.txt "$(digest <"$LAB_DIR/requirements-scanners.txt")"
  "$1" test-packages install_venv venv requirements.txt "$(digest <"$LAB_DIR/requirements.txt")"
}

# locked CMD...: runs CMD in the cache, while no other install does.
locked() {
  mkdir -p "$LAB_CACHE"/{bin,go,stamps}
  (
    flock 9
    cd "$LAB_CACHE" || exit
    "$@"
  ) 9>"$LAB_CACHE/install.lock"
}

# This comes before everything else, because the other steps and cargo need these packages.
install_system_packages() { locked install_debian_packages "${LAB_PACKAGES[@]}"; }

# Installs what a lab needs in order to start.
install_lab() { locked install_lab_parts; }

install_lab_parts() {
  kubernetes_steps once
  # The downloads mostly wait for the network, so they cost little beside the Go compiler.
  side_by_side build_go_programs download_parts
  ensure_ca
  once images build_images \
    "$(cat stamps/{enforcer,agent-sandbox,base-rootfs,python-rootfs,tools-rootfs} ca/ca.crt "$LAB_DIR/lib/images.sh" | digest)"
}

build_go_programs() { go_steps once; }

download_parts() { download_steps once; }

install_lab_and_test_tools() {
  install_lab
  locked install_debian_packages "${TEST_PACKAGES[@]}"
  locked test_tool_steps once
  locked install_agents
}

digest() { sha256sum | cut -d' ' -f1; }

# recipe FUNCTION ARGS...: a digest of the call and of the function's text.
recipe() { { echo "$*" && declare -f "$1"; } | digest; }

# is_done NAME FUNCTION ARGS...
is_done() {
  local stamp=$LAB_CACHE/stamps/$1
  [[ -f $stamp && $(<"$stamp") == "$(recipe "${@:2}")" ]]
}

# once NAME FUNCTION ARGS...: calls the function, unless the same call has succeeded before.
once() {
  local stamp=$LAB_CACHE/stamps/$1
  if is_done "$@"; then return; fi
  say "installing $1"
  rm -f "$stamp"
  "${@:2}" >&2
  recipe "${@:2}" >"$stamp"
}

# install_debian_packages PACKAGE...
install_debian_packages() {
  local installed package missing=()
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n')
  for package in "$@"; do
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

# fetch_claude_code ARCH VERSION: laid out as a registry's tarball address, so that a static web server can play npm.
fetch_claude_code() {
  local name=claude-code-linux-$1 folder=$LAB_CACHE/npm/@anthropic-ai/claude-code-linux-$1/-
  mkdir -p "$folder"
  npm pack --silent --pack-destination "$folder" "@anthropic-ai/$name@$2"
  mv "$folder/anthropic-ai-$name-$2.tgz" "$folder/$name-$2.tgz"
}

install_verdaccio() {
  npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$LAB_CACHE/verdaccio" "verdaccio@$1"
  # The lab has a PATH of its own.
  ln -sf "$(readlink -f "$(command -v node)")" "$LAB_CACHE/bin/node"
}

# glibc and a shell for arm64, as rootfs/arm64.tar. The packages are only unpacked, so no emulator is needed.
extract_arm64_rootfs() {
  mmdebstrap --quiet --variant=extract --architectures=arm64 --include=dash bookworm "$LAB_CACHE/rootfs/arm64.tar"
}

# install_conda_packages PACKAGE=VERSION...
install_conda_packages() {
  local verb=create
  [[ ! -d $LAB_CACHE/conda/conda-meta ]] || verb=install
  micromamba "$verb" -q -y -p "$LAB_CACHE/conda" --override-channels -c conda-forge "$@"
}

install_kubernetes() {
  install_conda_packages "kubernetes-server=$1" "kubernetes-node=$1" "kubernetes-client=$1"
  ln -sf "$LAB_CACHE/conda/bin/kubectl" "$LAB_CACHE/bin/kubectl"
  # Debian's client matches the lab's daemon, whatever else the machine has.
  ln -sf /usr/bin/docker "$LAB_CACHE/bin/docker"
}

install_actionlint() {
  install_conda_packages "actionlint=$1"
  ln -sf "$LAB_CACHE/conda/bin/actionlint" "$LAB_CACHE/bin/actionlint"
}

pinned_go() {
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

# One test runs an install under the policy that agent-sandbox recommends.
copy_admission_policy() {
  local source
  source=$(module_folder "$1")
  install -m 644 "$source/examples/policy/vap/secure-sandbox-policy.yaml" "$LAB_CACHE/"
}

# install_venv NAME REQUIREMENTS DIGEST: the digest only makes `once` notice an edit.
install_venv() {
  [[ -x $LAB_CACHE/$1/bin/pip ]] || /usr/bin/python3 -m venv "$LAB_CACHE/$1"
  "$LAB_CACHE/$1/bin/pip" install -q -r "$LAB_DIR/$2"
}
