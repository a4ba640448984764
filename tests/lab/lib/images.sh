# shellcheck shell=bash
# Builds the lab's images straight into a registry's storage layout, which needs no daemon.
# Each start takes a copy of the result, $LAB_CACHE/registry.

# bootstrap_rootfs NAME PACKAGES: a small Debian as rootfs/NAME.tar.
bootstrap_rootfs() {
  mkdir -p "$LAB_CACHE/rootfs"
  # shellcheck disable=SC2016  # mmdebstrap expands the hook's $1
  mmdebstrap --quiet --variant=essential --include="$2" \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --customize-hook='rm -rf "$1"/usr/share/doc/* "$1"/usr/share/man/* "$1"/usr/share/locale/*' \
    --customize-hook=': >"$1/etc/resolv.conf"; : >"$1/etc/hostname"' \
    bookworm "$LAB_CACHE/rootfs/$1.tar"
}

blob_path() { echo "$STORE/blobs/sha256/${1:0:2}/$1/data"; }

# Stores standard input and prints its digest and size.
put_blob() {
  local sum path
  cat >"$WORK/blob"
  sum=$(digest <"$WORK/blob")
  path=$(blob_path "$sum")
  mkdir -p "${path%/*}"
  mv "$WORK/blob" "$path"
  echo "$sum $(stat -c %s "$path")"
}

# put_layer TAR: stores the layer and prints its description as JSON.
put_layer() {
  local blob
  blob=$(gzip -1n <"$1" | put_blob)
  jq -nc --arg sum "${blob% *}" --argjson size "${blob#* }" --arg diff "$(digest <"$1")" \
    '{digest: "sha256:\($sum)", size: $size, diff: "sha256:\($diff)"}'
}

# put_folder NAME: the same for the files under $WORK/NAME.
put_folder() {
  tar -C "$WORK/$1" --owner=0 --group=0 --numeric-owner -cf "$WORK/$1.tar" .
  put_layer "$WORK/$1.tar"
}

# put_link FOLDER DIGEST
put_link() {
  mkdir -p "$1"
  printf 'sha256:%s' "$2" >"$1/link"
}

# put_image NAME:TAG CONFIG_JSON LAYER...
put_image() {
  local repository=$STORE/repositories/${1%:*} tag=${1#*:} layers config manifest sum
  layers=$(printf '%s\n' "${@:3}" | jq -sc .)
  config=$(jq -nc --argjson config "$2" --argjson layers "$layers" --arg path "$SYSTEM_PATH" '{
    architecture: "amd64", os: "linux", created: (now | todate),
    config: ($config | .Env += ["PATH=\($path)"]),
    rootfs: {type: "layers", diff_ids: [$layers[].diff]},
    history: [$layers[] | {created: (now | todate), created_by: "tests/lab/run install"}]}' | put_blob)
  manifest=$(jq -n --arg sum "${config% *}" --argjson size "${config#* }" --argjson layers "$layers" '{
    schemaVersion: 2, mediaType: "application/vnd.docker.distribution.manifest.v2+json",
    config: {mediaType: "application/vnd.docker.container.image.v1+json", digest: "sha256:\($sum)", size: $size},
    layers: [$layers[] | {mediaType: "application/vnd.docker.image.rootfs.diff.tar.gzip", digest, size}]}' | put_blob)
  for sum in "${config% *}" $(jq -r '.[].digest[7:]' <<<"$layers"); do
    put_link "$repository/_layers/sha256/$sum" "$sum"
  done
  sum=${manifest% *}
  put_link "$repository/_manifests/revisions/sha256/$sum" "$sum"
  put_link "$repository/_manifests/tags/$tag/index/sha256/$sum" "$sum"
  put_link "$repository/_manifests/tags/$tag/current" "$sum"
}

build_images() (
  shopt -s inherit_errexit
  umask 022
  WORK=$(mktemp -d "$LAB_CACHE/images.XXXXXX")
  trap 'rm -rf "$WORK"' EXIT
  STORE=$WORK/registry/docker/registry/v2
  bundle=etc/ssl/certs/ca-certificates.crt

  python=$(put_layer "$LAB_CACHE/rootfs/python.tar")
  put_image lab/python:1 '{"Cmd": ["python3"], "Env": ["LANG=C.UTF-8"]}' "$python"

  layer=$(put_layer "$LAB_CACHE/rootfs/tools.tar")
  put_image lab/tools:1 '{"Cmd": ["sh"], "Env": ["LANG=C.UTF-8"]}' "$layer"

  debian=$(put_layer "$LAB_CACHE/rootfs/base.tar")
  install -Dm 644 "$LAB_CACHE/ca/ca.crt" "$WORK/trust/usr/local/share/ca-certificates/lab.crt"
  tar -C "$WORK/trust" -xf "$LAB_CACHE/rootfs/base.tar" "./$bundle"
  cat "$LAB_CACHE/ca/ca.crt" >>"$WORK/trust/$bundle"
  layer=$(put_folder trust)
  put_image lab/base:1 '{"Cmd": ["sh"], "Env": ["SSL_CERT_FILE=/'$bundle'",
    "NODE_EXTRA_CA_CERTS=/usr/local/share/ca-certificates/lab.crt"]}' "$debian" "$layer"
  put_image lab/runs:1 '{"Env": ["SSL_CERT_FILE=/'$bundle'"]}' "$python" "$layer"

  install -D "$LAB_CACHE/go/sandboxd" "$WORK/sandboxd/usr/local/bin/sandboxd"
  install -dm 777 "$WORK/sandboxd/workspace"
  layer=$(put_folder sandboxd)
  put_image "lab/sandboxd:$AGENT_SANDBOX_VERSION" \
    '{"Entrypoint": ["/usr/local/bin/sandboxd"], "User": "1000", "WorkingDir": "/workspace"}' "$debian" "$layer"

  install -D "$LAB_CACHE/go/agent-sandbox-controller" "$WORK/controller/agent-sandbox-controller"
  layer=$(put_folder controller)
  put_image "agent-sandbox/agent-sandbox-controller:$AGENT_SANDBOX_VERSION" \
    '{"Entrypoint": ["/agent-sandbox-controller"], "User": "65532"}' "$layer"

  install -D "$LAB_CACHE/go/kube-network-policies" "$WORK/enforcer/kube-network-policies"
  layer=$(put_folder enforcer)
  put_image lab/enforcer:1 '{"Entrypoint": ["/kube-network-policies"]}' "$layer"

  install -D /bin/busybox "$WORK/pause/bin/busybox"
  layer=$(put_folder pause)
  put_image lab/pause:1 '{"Entrypoint": ["/bin/busybox", "sleep", "2147483647"], "User": "65535"}' "$layer"

  rm -rf "$LAB_CACHE/registry"
  mv "$WORK/registry" "$LAB_CACHE/registry"
)
