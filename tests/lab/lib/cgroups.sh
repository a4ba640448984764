# shellcheck shell=bash
# Gives a lab one capped cgroup in every hierarchy, below the caller's own.
# $LAB_STATE/cgroups lists them. The lab's own processes live in the leaf `daemons` of each,
# beside the kubelet's tree, because cgroup v2 allows no process in an inner node.

MEMORY_CAP_PERCENT=60
PROCESS_CAP=16000

# own_cgroup CONTROLLERS PATH: the folder of one line of /proc/self/cgroup, if it is mounted.
own_cgroup() {
  local filter=(-t cgroup2) target root
  [[ -z $1 ]] || filter=(-t cgroup -O "$1")
  read -r target root < <(findmnt -rn "${filter[@]}" -o TARGET,FSROOT) || return 0
  echo "$target${2#"${root%/}"}"
}

unified_only() { [[ $(stat -fc %T /sys/fs/cgroup) == cgroup2fs ]]; }

# delegate FOLDER: hands a v2 cgroup's controllers to its children.
delegate() { sed -E 's/[^ ]+/+&/g' "$1/cgroup.controllers" >"$1/cgroup.subtree_control"; }

# delegate_own FOLDER: the same for the caller's cgroup, which this script must leave first.
delegate_own() {
  delegate "$1" 2>/dev/null && return
  mkdir -p "$1/bh-lab-caller"
  echo $$ >"$1/bh-lab-caller/cgroup.procs"
  delegate "$1" 2>/dev/null && return
  echo $$ >"$1/cgroup.procs"
  rmdir "$1/bh-lab-caller"
  die "cannot cap a cgroup below $1, which other processes share; use: systemd-run --scope -p Delegate=yes tests/lab/run ..."
}

create_cgroups() {
  local lines controllers path parent group file memory memory_capped=0 processes_capped=0
  memory=$(($(awk '/^MemTotal:/ { print $2 }' /proc/meminfo) * 1024 * MEMORY_CAP_PERCENT / 100))
  lines=$(</proc/self/cgroup)
  while IFS=: read -r _ controllers path; do
    parent=$(own_cgroup "$controllers" "$path")
    [[ -n $parent ]] || continue
    if unified_only; then delegate_own "$parent"; fi
    group=${parent%/}/bh-lab-$LAB_NAME-$$
    echo "$group" >>"$LAB_STATE/cgroups"
    mkdir "$group"
    if [[ ,$controllers, == *,cpuset,* ]]; then
      # A v1 cpuset starts empty and would accept no process.
      cat "$parent/cpuset.cpus" >"$group/cpuset.cpus"
      cat "$parent/cpuset.mems" >"$group/cpuset.mems"
      echo 1 >"$group/cgroup.clone_children"
    fi
    for file in memory.limit_in_bytes memory.max; do
      if [[ -f $group/$file ]]; then echo "$memory" >"$group/$file" && memory_capped=1; fi
    done
    if [[ -f $group/pids.max ]]; then echo "$PROCESS_CAP" >"$group/pids.max" && processes_capped=1; fi
    mkdir "$group/daemons"
  done <<<"$lines"
  ((memory_capped && processes_capped)) || die "the memory and pids cgroup controllers are needed to cap the lab"
}

# join_cgroups LEAF: moves the current shell into LEAF of each of the lab's cgroups.
join_cgroups() {
  local group
  while read -r group; do
    echo "$BASHPID" >"$group/$1/cgroup.procs"
  done <"$LAB_STATE/cgroups"
}

remove_cgroups() {
  local group
  [[ -f $LAB_STATE/cgroups ]] || return 0
  while read -r group; do
    [[ ! -d $group ]] || await 60 "$group to empty" find "$group" -depth -type d -delete
  done <"$LAB_STATE/cgroups"
  rm "$LAB_STATE/cgroups"
}

# Inside the lab: mounts each hierarchy anew, so that its root is the lab's own cgroup.
# mount_cgroups unified|split
mount_cgroups() {
  local root=/sys/fs/cgroup lines controllers folder options name
  if [[ $1 == unified ]]; then
    mount -t cgroup2 cgroup2 $root
    echo $$ >$root/daemons/cgroup.procs
    delegate $root
    return
  fi
  mount -t tmpfs -o mode=755 tmpfs $root
  lines=$(</proc/self/cgroup)
  while IFS=: read -r _ controllers _; do
    [[ -n $controllers ]] || continue
    folder=$root/${controllers#name=} options=$controllers
    [[ $controllers != name=* ]] || options=none,$controllers
    mkdir "$folder"
    mount -t cgroup -o "$options" cgroup "$folder"
    echo $$ >"$folder/daemons/cgroup.procs"
    if [[ $controllers == *,* ]]; then
      for name in ${controllers//,/ }; do ln -s "$folder" "$root/$name"; done
    fi
  done <<<"$lines"
}
