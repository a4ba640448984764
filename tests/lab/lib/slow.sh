# shellcheck shell=bash
# Makes what the slow tests need from the package caches, which the sealed lab cannot reach.

SLOW=$LAB_CACHE/slow
# The upgrade test starts from what this commit's bh leaves behind.
RELEASED_COMMIT=05b5bc945c14b7f6647b92f69785d758b2752f97
LLAMA_VERSION=9222
LLAMA_MODEL=HuggingFaceTB/SmolLM2-360M-Instruct

prepare_slow_tests() {
  mkdir -p "$SLOW"
  (
    flock 9
    prepare_builder
    install_from_packages
    slow_steps once
  ) 9>"$LAB_CACHE/slow.lock"
}

# This lists steps as the functions in install.sh do.
slow_steps() {
  "$1" released install_released "$RELEASED_COMMIT"
  "$1" llama install_llama "$LLAMA_VERSION" "$LLAMA_MODEL"
}

# install_llama VERSION MODEL: llama.cpp's server and a model for it, under llama/.
install_llama() {
  rm -rf "$SLOW/llama"
  micromamba create -q -y -p "$SLOW/llama/server" --override-channels -c conda-forge "llama.cpp=$1=cpu*"
  install_venv slow/llama/converter requirements-llama.txt
  HF_HOME=$SLOW/llama/downloads "$SLOW/llama/converter/bin/python" "$LAB_DIR/tools/to_gguf.py" "$2" "$SLOW/llama/model.gguf"
  rm -rf "$SLOW/llama/downloads"
}

# install_released COMMIT: installs that commit's bh under released/.
install_released() {
  local source=$SLOW/source/released
  rm -rf "$source" "$SLOW/released"
  mkdir -p "$source"
  git -C "$LAB_REPO" archive "$1" | tar -x -C "$source"
  install_bh released --path "$source"
}

prepare_builder() {
  once compiler-rootfs bootstrap_rootfs compiler gcc,libc6-dev
  once builder pack_builder "$(cat "$LAB_REPO/Cargo.lock" "$LAB_CACHE/stamps/compiler-rootfs" | digest)" \
    "$(cd "$LAB_REPO" && rustc --version)"
}

# The files of a BUILDER_IMAGE that needs no network, as builder.tar. The arguments only make `once` notice a change.
pack_builder() {
  local work=$SLOW/builder tar=$SLOW/builder.tar toolchain
  toolchain=$(cd "$LAB_REPO" && rustc --print sysroot)
  rm -rf "$work"
  mkdir -p "$work"/{.cargo,static,usr/local/bin}
  run_cargo vendor --locked --quiet "$work/vendor"
  cat >"$work/.cargo/config.toml" <<'END'
[source.crates-io]
replace-with = "vendored"

[source.vendored]
directory = "/vendor"

[build]
rustflags = ["-L/static"]

# Optimising would take most of the test's time.
[profile.release]
opt-level = 0
END
  # What this image links needs no libgcc_s, so it runs in a base image where the host's bh does not.
  echo 'GROUP ( -lgcc_eh -lgcc )' >"$work/static/libgcc_s.so"
  ln -s /rust/bin/{cargo,rustc} "$work/usr/local/bin"
  tar -cf "$tar" -C "$work" --exclude='./vendor/win*/lib' ./.cargo ./static ./vendor ./usr/local/bin/{cargo,rustc}
  tar -rf "$tar" -C "$toolchain" --transform='s,^,./rust/,S' --exclude=lib/rustlib/src bin/cargo bin/rustc lib
  tar -Af "$tar" "$LAB_CACHE/rootfs/compiler.tar"
  rm -rf "$work"
}

# Installs bh under crate/ and git/, as a user would.
install_from_packages() {
  local source=$SLOW/source
  rm -rf "$source" "$SLOW"/{crate,git,target/package}
  mkdir -p "$source"/{crate,git} "$SLOW/target"
  # A copy saves compiling the dependencies again, and keeps these builds of bh apart from the checkout's.
  [[ -d $SLOW/target/debug ]] || tar -c -C "$CARGO_TARGET_DIR" --format=posix --exclude=incremental debug | tar -x -C "$SLOW/target"

  run_cargo package --locked --no-verify --allow-dirty --target-dir "$SLOW/target"
  tar -xf "$SLOW"/target/package/bh-*.crate -C "$source/crate" --strip-components=1
  install_bh crate --offline --path "$source/crate"

  # The tracked files as they are now, committed or not.
  git -C "$LAB_REPO" ls-files -z | tar -c -C "$LAB_REPO" --null --ignore-failed-read -T - | tar -x -C "$source/git"
  git -C "$source/git" init --quiet
  git -C "$source/git" add --all
  git -C "$source/git" -c user.name=lab -c user.email=lab@lab.test -c commit.gpgsign=false commit --quiet -m Snapshot
  # With --offline, cargo refuses even a file:// URL.
  install_bh git --git "file://$source/git"
}

# install_bh NAME SOURCE_FLAGS...
install_bh() {
  # A package's files have old times, so cargo would take an earlier bh for up to date.
  rm -rf "$SLOW"/target/debug/.fingerprint/bh-*
  CARGO_INCREMENTAL=0 run_cargo install --locked --debug --target-dir "$SLOW/target" --root "$SLOW/$1" "${@:2}"
}
