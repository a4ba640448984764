# shellcheck shell=bash
# Keeps the lab away from the host's network, files and kernel settings.

# The same flags mean the same namespaces to unshare and to nsenter.
# shellcheck disable=SC2034
NAMESPACES=(--net --mount --pid --cgroup --uts --ipc)

# overlay_folder PATH NAME: hides PATH behind a folder of the lab's state.
overlay_folder() {
  mkdir -p "$1" "$LAB_STATE/$2"
  mount --bind "$LAB_STATE/$2" "$1"
}

# overlay_file PATH: hides PATH behind the file of the same name in cluster/.
overlay_file() {
  local target
  render "${1##*/}" >"$LAB_STATE/etc/${1##*/}"
  # resolv.conf is often a link into /run, which is empty here.
  target=$(readlink -m "$1")
  [[ -e $target ]] || install -D /dev/null "$target"
  mount --bind "$LAB_STATE/etc/${1##*/}" "$target"
}

seal_mounts() {
  local layout=split setting
  if unified_only; then layout=unified; fi
  # unshare has cut propagation to the host; the kubelet needs it back within the lab.
  mount --make-rshared /
  mount -t proc proc /proc
  mount -t tmpfs -o mode=755 tmpfs /run
  mkdir "$LAB_RUN"

  # The kubelet, kube-proxy and dockerd all try to tune the kernel. Only the settings of the
  # lab's own network namespace stay writable.
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,ro /proc/sys
  # The kubelet will not start until it reads these values, so it reads them from decoys.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"$LAB_RUN/${setting//[\/=]/-}"
    mount --bind "$LAB_RUN/${setting//[\/=]/-}" "/proc/sys/${setting%=*}"
  done
  umount --lazy /sys
  mount -t sysfs -o ro sysfs /sys
  mount_cgroups "$layout"

  overlay_folder /var/log log/node
  overlay_folder /var/lib/cni data/cni
  overlay_folder /var/lib/kubelet data/kubelet
  overlay_folder /etc/docker etc/docker
  overlay_file /etc/resolv.conf
  overlay_file /etc/hosts
  hostname node
}

# A way out needs a default route, a real device or a veth whose other end the host holds.
refuse_route_out() {
  local routes devices
  routes=$(ip -4 route show default && ip -6 route show default)
  [[ -z $routes ]] || die "refusing to run with a route out: $routes"
  devices=$(ip -json -details link show | jq -r '.[]
    | select((.flags | index("UP")) and .ifname != "lo" and .linkinfo.info_kind != "bridge")
    | select(.linkinfo.info_kind != "veth" or (.master | IN("cni0", "wan0") | not)) | .ifname')
  [[ -z $devices ]] || die "refusing to run with a device that may lead out: $devices"
}
