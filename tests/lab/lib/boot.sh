#!/bin/bash
# The lab's first process: seals the new namespaces, starts every part, then reaps orphans.
set -euo pipefail
# shellcheck source=tests/lab/lib/common.sh
. "$(dirname "$(readlink -f "$0")")/common.sh"
# shellcheck source=tests/lab/lib/cgroups.sh
. "$LAB_DIR/lib/cgroups.sh"
# shellcheck source=tests/lab/lib/seal.sh
. "$LAB_DIR/lib/seal.sh"
# shellcheck source=tests/lab/lib/pki.sh
. "$LAB_DIR/lib/pki.sh"
# shellcheck source=tests/lab/lib/network.sh
. "$LAB_DIR/lib/network.sh"
# shellcheck source=tests/lab/lib/containers.sh
. "$LAB_DIR/lib/containers.sh"
# shellcheck source=tests/lab/lib/cluster.sh
. "$LAB_DIR/lib/cluster.sh"
# shellcheck source=tests/lab/lib/policy.sh
. "$LAB_DIR/lib/policy.sh"
# shellcheck source=tests/lab/lib/store.sh
. "$LAB_DIR/lib/store.sh"

(($$ == 1)) || die "tests/lab/run up starts this script"
umask 022
# /proc is still the host's, so this is the id by which the host knows this process.
read -r host_pid _ </proc/self/stat
echo "$host_pid" >"$LAB_STATE/pid"

for stage in seal_mounts refuse_route_out issue_certificates create_network refuse_route_out \
  start_standins start_store start_outside start_etcd start_registry start_containerd start_docker \
  start_kubernetes install_addons enforcement_on check_enforcement await_addons make_bucket; do
  say "$SECONDS s: $stage"
  "$stage"
done
say "$SECONDS s: ready"
touch "$LAB_STATE/ready"

# A waiting shell collects every child that ends, adopted ones included.
while true; do
  sleep infinity &
  wait $! || true
done
