# shellcheck shell=bash
# The registry, the cluster's container runtime and the Docker daemon.

start_registry() {
  local seed=$LAB_CACHE/registry/docker/registry/v2 store=$LAB_STATE/data/registry/docker/registry/v2
  mkdir -p "$store"
  # Blobs never change, so labs can share them. Tags are rewritten in place.
  cp -al "$seed/blobs" "$store/"
  cp -a "$seed/repositories" "$store/"
  render registry.yaml >"$LAB_STATE/etc/registry.yaml"
  daemon registry docker-registry serve "$LAB_STATE/etc/registry.yaml"
}

start_containerd() {
  mkdir "$LAB_STATE/etc/cni"
  render cni.conflist >"$LAB_STATE/etc/cni/lab.conflist"
  render runsc.toml >"$LAB_STATE/etc/runsc.toml"
  render containerd.toml >"$LAB_STATE/etc/containerd.toml"
  daemon containerd env "PATH=$LAB_CACHE/go:$SYSTEM_PATH" containerd --config "$LAB_STATE/etc/containerd.toml"
  await_daemon containerd test -S "$LAB_RUN/containerd.sock"
}

start_docker() {
  render docker.json >/etc/docker/daemon.json
  # Docker compresses an image's layers side by side, so it may use every core.
  daemon docker env -u GOMAXPROCS PATH=/usr/sbin:/usr/bin:/sbin:/bin dockerd --host "$DOCKER_HOST" --oom-score-adjust 0
}
