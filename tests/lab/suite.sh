#!/bin/bash
# Runs the suite inside the lab: first side by side, then the tests that need the lab to themselves.
set -uo pipefail
cd "$(dirname "$(readlink -f "$0")")/suite" || exit

NO_TESTS=5
# A test spends most of its time waiting for pods, so it takes several workers to keep a core busy.
MAX_WORKERS=8
workers=$((3 * $(nproc)))
workers=$((workers < MAX_WORKERS ? workers : MAX_WORKERS))

# A file's tests share its installs, so they stay on one worker. harness/schedule.py orders the files.
python -m pytest -m 'not exclusive' -n "$workers" --dist loadfile --no-loadscope-reorder "$@"
shared=$?
python -m pytest -m exclusive "$@"
alone=$?
# A selection may leave one of the two empty, but not both.
((shared == NO_TESTS)) && exit "$alone"
((alone == NO_TESTS || shared != 0)) && exit "$shared"
exit "$alone"
