# shellcheck shell=bash
# How a demo shows what it does.

step() {
  printf '\n$ %s\n' "$*"
  "$@"
}

refused_step() {
  if step "$@"; then
    die "that should have been refused"
  fi
}

heading() { printf '\n== %s\n' "$*"; }
