#!/bin/bash
# Runs the suite inside the lab: first side by side, then the tests that need the lab to themselves.
set -uo pipefail
cd "$(dirname "$(readlink -f "$0")")/suite" || exit

NO_TESTS=5
python -m pytest -m 'not exclusive' -n 4 --dist loadgroup "$@"
shared=$?
python -m pytest -m exclusive "$@"
alone=$?
# A selection may leave one of the two empty, but not both.
((shared == NO_TESTS)) && exit "$alone"
((alone == NO_TESTS || shared != 0)) && exit "$shared"
exit "$alone"
