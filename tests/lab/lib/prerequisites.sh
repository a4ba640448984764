# shellcheck shell=bash
# Finds everything that a command needs and the lab cannot install, so that one message names it all.

MIN_GO_VERSION=1.21

MISSING=()

# require PREREQUISITE...: runs the check_* function of each, and stops if any finds something missing.
require() {
  local prerequisite
  for prerequisite in "$@"; do "check_$prerequisite"; done
  ((${#MISSING[@]})) || return 0
  say "nothing was started, because this command needs:"
  printf '%s\n' "${MISSING[@]}" | awk '!seen[$0]++ { print "  - " $0 }' >&2
  exit 1
}

missing() { MISSING+=("$1"); }

has() { command -v "$1" >/dev/null; }

# is_at_least MINIMUM VERSION
is_at_least() { printf '%s\n' "$1" "$2" | sort --version-sort --check=quiet; }

check_root() { ((EUID == 0)) || missing "root"; }

check_rust() {
  local minimum version
  minimum=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$LAB_REPO/Cargo.toml")
  if ! read -r _ version _ < <(cd "$LAB_REPO" && cargo --version 2>/dev/null); then
    missing "cargo, from Rust $minimum or later: see https://rustup.rs (sudo may hide yours from the PATH)"
  elif ! is_at_least "$minimum" "$version"; then
    missing "Rust $minimum or later, not $version: run rustup update"
  fi
}

check_go() {
  local version
  if ! read -r _ _ version _ < <(GOTOOLCHAIN=local go version 2>/dev/null); then
    missing "go, version $MIN_GO_VERSION or later: see https://go.dev/dl"
  elif ! is_at_least "$MIN_GO_VERSION" "${version#go}"; then
    missing "Go $MIN_GO_VERSION or later, not ${version#go}, so that it can fetch $GO_TOOLCHAIN"
  fi
}

check_history() {
  git -C "$LAB_REPO" cat-file -e "$RELEASED_COMMIT^{commit}" 2>/dev/null ||
    missing "git and commit ${RELEASED_COMMIT:0:7}, for the upgrade test: in a shallow clone, run git fetch --unshallow"
}

# check_step NAME FUNCTION ARGS...: a step needs its tool only until it has been done.
check_step() {
  if is_done "$@"; then return; fi
  case $2 in
    build_* | copy_admission_policy) check_go ;;
    fetch_claude_code | fetch_codex | install_verdaccio) has npm || missing "npm: install Node.js" ;;
    install_kubernetes | install_conda_packages | install_actionlint | install_conformance | install_llama)
      has micromamba || missing "micromamba: see https://mamba.readthedocs.io"
      ;;
    install_released) check_history ;;
  esac
}

check_installer() {
  [[ $(uname -m) == x86_64 ]] || missing "an x86-64 machine, not $(uname -m)"
  has apt-get || missing "Debian, because the lab installs packages with apt-get"
  kubernetes_steps check_step
  go_steps check_step
  download_steps check_step
}

check_test_tools() {
  test_tool_steps check_step
  agent_steps check_step
}

check_slow_tests() { slow_steps check_step; }

check_kernel() {
  local controller
  [[ -d /proc/sys/net/bridge ]] || missing "the kernel module br_netfilter: run modprobe br_netfilter"
  grep -qw overlay /proc/filesystems || modinfo overlay &>/dev/null || missing "the kernel module overlay"
  [[ -d /proc/sys/net/ipv6 ]] || missing "a kernel with IPv6"
  for controller in memory pids; do
    has_cgroup_controller "$controller" || missing "the cgroup controller $controller, which caps the lab"
  done
  ((EUID != 0)) || check_network_namespace
}

has_cgroup_controller() {
  if unified_only; then
    grep -qw "$1" /sys/fs/cgroup/cgroup.controllers
  else
    grep -qE "[:,]$1[:,]" /proc/self/cgroup
  fi
}

# The kernel loads these modules on first use, so only a trial shows whether it has them. Each trial has a network
# namespace that ends with it, and is left out until the lab has installed its program.
check_network_namespace() {
  local PATH=$SYSTEM_PATH
  if ! unshare "${NAMESPACES[@]}" --fork true 2>/dev/null; then
    missing "the right to create namespaces: in a container, that takes --privileged"
    return
  fi
  if has ip; then
    unshare --net ip link add type veth 2>/dev/null || missing "the kernel module veth"
  fi
  if has iptables; then
    unshare --net iptables -t mangle -A FORWARD -j NFQUEUE 2>/dev/null || missing "the kernel module xt_NFQUEUE"
  fi
}
