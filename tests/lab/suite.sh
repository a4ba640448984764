#!/bin/bash
# Runs one phase of the suite inside the lab. usage: suite.sh exclusive|shared [PYTEST_ARGS...]
set -uo pipefail
cd "$(dirname "$(readlink -f "$0")")/suite" || exit

NO_TESTS=5
# A test spends most of its time waiting for pods, so it takes several workers to keep a core busy.
MAX_WORKERS=8
workers=$((3 * $(nproc)))
workers=$((workers < MAX_WORKERS ? workers : MAX_WORKERS))

phase=$1
shift
if [[ $phase == exclusive ]]; then
  python -m pytest -m exclusive "$@"
else
  # A file's tests share its installs, so they stay on one worker. harness/schedule.py orders the files.
  python -m pytest -m 'not exclusive' -n "$workers" --dist loadfile --no-loadscope-reorder "$@"
fi
status=$?

# A selection may leave one of the two phases empty, but not both.
if ((status == NO_TESTS)) && [[ ! -e $LAB_STATE/empty-phase ]]; then
  touch "$LAB_STATE/empty-phase"
  exit 0
fi
exit "$status"
