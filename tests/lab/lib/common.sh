# shellcheck shell=bash
# Paths, versions and small helpers that every lab script uses.
# shellcheck disable=SC2034  # the scripts that source this file use its variables

if [[ $(uname -s) != Linux ]]; then
  echo "lab: the lab needs Debian on x86-64. Plain cargo test runs the tests that need no lab." >&2
  exit 1
fi

LAB_DIR=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/..")
LAB_REPO=$(readlink -f "$LAB_DIR/../..")
LAB_CACHE=$(readlink -m "${BH_LAB_CACHE:-${LAB_CACHE:-/var/cache/bh-lab}}")

AGENT_SANDBOX_VERSION=v1.0.13
SYSTEM_PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# On the lab's private /run, so it exists only inside.
LAB_RUN=/run/bh-lab

say() { printf 'lab: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 1
}

require_inside() {
  [[ -d $LAB_RUN && -n ${LAB_STATE:-} ]] || die "this runs only inside the lab: use tests/lab/run exec"
}

build_jobs() {
  local cores
  cores=$(nproc)
  echo $((cores < 8 ? cores : 8))
}

# side_by_side FUNCTION FUNCTION: runs both at once, with their output on stderr, and fails if either does.
side_by_side() {
  local statuses
  # Unlike background jobs, both sides of a pipeline get the terminal's Ctrl-C.
  set +e
  (set -e; "$1") >&2 | (set -e; "$2") </dev/null >&2
  statuses=("${PIPESTATUS[@]}")
  set -e
  ((statuses[0] == 0)) || die "$1 failed; its error is above"
  ((statuses[1] == 0)) || die "$2 failed; its error is above"
}

# await SECONDS WHAT CMD...: repeats CMD until it succeeds.
await() {
  local limit=$1 what=$2 deadline=$((SECONDS + $1))
  shift 2
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "waited $limit s for $what"
    sleep 0.2
  done
}

# process_ended PID: a zombie counts as ended.
process_ended() {
  local stat
  stat=$(cat "/proc/$1/stat" 2>/dev/null) || return 0
  [[ ${stat##*) } == Z* ]]
}

# daemon NAME CMD...: starts CMD detached, with its output in log/NAME.log.
daemon() {
  local name=$1
  shift
  # A background job ignores SIGINT, and every container would inherit that.
  setsid env --default-signal "$@" </dev/null >>"$LAB_STATE/log/$name.log" 2>&1 &
  echo $! >"$LAB_RUN/$name.pid"
}

# await_daemon NAME CMD...: waits for CMD to succeed, but not for a daemon that has died.
await_daemon() {
  local name=$1 pid deadline=$((SECONDS + 120))
  shift
  pid=$(<"$LAB_RUN/$name.pid")
  until "$@" >/dev/null 2>&1; do
    if process_ended "$pid" || ((SECONDS >= deadline)); then
      tail -n 15 "$LAB_STATE/log/$name.log" >&2
      die "$name did not start"
    fi
    sleep 0.2
  done
}

kill_daemon() {
  local pid
  pid=$(<"$LAB_RUN/$1.pid")
  process_ended "$pid" || kill -KILL "$pid"
  await 30 "$1 to end" test ! -e "/proc/$pid"
}

# render FILE: prints cluster/FILE with the lab's paths filled in.
render() {
  local text
  text=$(<"$LAB_DIR/cluster/$1")
  text=${text//@STATE@/"$LAB_STATE"}
  printf '%s\n' "${text//@CACHE@/"$LAB_CACHE"}"
}
