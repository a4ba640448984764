# shellcheck shell=bash
# Starts, enters and stops a lab, from the host's side.

select_lab() {
  [[ $1 =~ ^[A-Za-z0-9][A-Za-z0-9_-]*$ ]] || die "a lab's name has only letters, digits, - and _: $1"
  LAB_NAME=$1
  LAB_STATE=$LAB_CACHE/labs/$1
  lab_environment
}

# Prints the host's id for the lab's first process, if that is running. Ids are reused, so
# the process must also be in the cgroup that was made for this lab.
lab_pid() {
  local pid group
  [[ -s $LAB_STATE/pid && -s $LAB_STATE/cgroups ]] || return 1
  pid=$(<"$LAB_STATE/pid")
  read -r group <"$LAB_STATE/cgroups"
  grep -qE "/${group##*/}(/|$)" "/proc/$pid/cgroup" 2>/dev/null && echo "$pid"
}

lab_up() {
  if lab_pid >/dev/null && [[ -e $LAB_STATE/ready ]]; then
    say "$LAB_NAME is already up"
    return
  fi
  trap 'lab_down; say "$LAB_NAME did not start; its logs are in $LAB_STATE/log"' EXIT
  lab_start
  trap - EXIT
}

lab_start() {
  lab_launch
  await_lab
}

# Returns while the lab is still starting.
lab_launch() {
  LAB_LAUNCHED=$SECONDS
  lab_down
  rm -rf "$LAB_STATE"
  mkdir -p "$LAB_STATE"/{data,etc,home,log}
  create_cgroups
  (
    cd "$LAB_STATE" || exit
    join_cgroups .
    exec setsid env -i "${LAB_ENV[@]}" unshare "${NAMESPACES[@]}" --fork --kill-child "$LAB_DIR/lib/boot.sh"
  ) </dev/null >"$LAB_STATE/log/boot.log" 2>&1 &
  LAB_KEEPER=$!
  disown
}

await_lab() {
  until [[ -e $LAB_STATE/ready ]]; do
    if process_ended "$LAB_KEEPER" || ((SECONDS - LAB_LAUNCHED > 600)); then
      tail -n 30 "$LAB_STATE/log/boot.log" >&2
      exit 1
    fi
    sleep 0.2
  done
  say "$LAB_NAME is up after $((SECONDS - LAB_LAUNCHED)) s"
}

# Keeps the logs and drops the bulk.
lab_down() {
  local pid
  # The kernel ends a PID namespace with its first process.
  if pid=$(lab_pid); then
    kill -KILL "$pid"
    await 60 "$LAB_NAME to stop" process_ended "$pid"
  fi
  remove_cgroups
  rm -rf "$LAB_STATE"/{pid,ready,data}
}

# Replaces the current shell.
lab_exec() {
  local pid
  if ! pid=$(lab_pid) || [[ ! -e $LAB_STATE/ready ]]; then
    die "$LAB_NAME is not up: start it with tests/lab/run up"
  fi
  join_cgroups daemons
  # nsenter stays as the command's parent. It must outlast a Ctrl-C that the command handles.
  exec env -i --ignore-signal=INT,QUIT "${LAB_ENV[@]}" nsenter --target "$pid" "${NAMESPACES[@]}" \
    env --default-signal=INT,QUIT --chdir="$PWD" -- "$@"
}

# use_own_lab PURPOSE: selects a new lab, which ends when this script does.
use_own_lab() {
  select_lab "$1-$$"
  trap end_own_lab EXIT
  trap 'exit 130' INT
  trap 'exit 143' TERM HUP
}

# in_lab CMD...: runs CMD in the lab, at the top of the checkout.
in_lab() { (cd "$LAB_REPO" && lab_exec "$@"); }

end_own_lab() {
  local status=$?
  lab_down
  if ((status == 0)); then
    rm -rf "$LAB_STATE"
  else
    say "failed; the logs are in $LAB_STATE/log"
  fi
}
