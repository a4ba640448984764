# shellcheck shell=bash
# Installs the agents that the tests run in sandboxes.

CODEX_VERSION=0.177.3
CONFORMANCE_VERSION=0.1.16
# The conformance suite of MCP needs this Node.js.
NODE_VERSION=22.22.3
STRANDS_EXAMPLE=$LAB_REPO/docs/examples/strands-agent

# This lists steps as the functions in install.sh do.
agent_steps() {
  "$1" codex fetch_codex "$CODEX_VERSION"
  "$1" strands install_venv strands ../../docs/examples/strands-agent/requirements.txt \
    "$(digest <"$STRANDS_EXAMPLE/requirements.txt")"
  "$1" conformance install_conformance "$NODE_VERSION" "$CONFORMANCE_VERSION"
}

install_agents() {
  agent_steps once
  once agent-images add_agent_images "$(cat stamps/{images,strands,conformance} "$STRANDS_EXAMPLE/agent.py" | digest)"
}

# fetch_codex VERSION: laid out as fetch_claude_code does it.
fetch_codex() {
  local name=codex-$1-linux-x64.tgz folder=$LAB_CACHE/npm/@openai/codex/-
  mkdir -p "$folder"
  npm pack --silent --pack-destination "$folder" "@openai/codex@$1-linux-x64"
  mv "$folder/openai-$name" "$folder/$name"
}

# install_conformance NODE_VERSION SUITE_VERSION
install_conformance() {
  rm -rf "$LAB_CACHE/conformance"
  micromamba create -q -y -p "$LAB_CACHE/conformance/node" --override-channels -c conda-forge "nodejs=$1"
  npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$LAB_CACHE/conformance" \
    "@modelcontextprotocol/conformance@$2"
}

# Adds lab/strands:1 and lab/conformance:1 to the lab's registry. The argument only makes `once` notice a change.
add_agent_images() (
  shopt -s inherit_errexit
  umask 022
  WORK=$(mktemp -d "$LAB_CACHE/images.XXXXXX")
  trap 'rm -rf "$WORK"' EXIT
  # shellcheck disable=SC2034  # images.sh reads it
  STORE=$LAB_CACHE/registry/docker/registry/v2
  python=$(put_layer "$LAB_CACHE/rootfs/python.tar")

  install -Dm 644 "$STRANDS_EXAMPLE/agent.py" "$WORK/strands/opt/agent/agent.py"
  cp -a "$LAB_CACHE"/strands/lib/python3*/site-packages "$WORK/strands/opt/packages"
  layer=$(put_folder strands)
  put_image lab/strands:1 '{"Env": ["LANG=C.UTF-8", "PYTHONPATH=/opt/packages"]}' "$python" "$layer"

  install -D "$LAB_CACHE/conformance/node/bin/node" "$WORK/conformance/opt/bin/node"
  mkdir "$WORK/conformance/opt/lib"
  cp -a "$LAB_CACHE"/conformance/node/lib/*.so* "$WORK/conformance/opt/lib"
  cp -a "$LAB_CACHE/conformance/node_modules" "$WORK/conformance/opt"
  layer=$(put_folder conformance)
  put_image lab/conformance:1 '{"Env": ["LANG=C.UTF-8"]}' "$python" "$layer"
)
