"""Runs one benchmark in a process of its own: the rig comes on stdin, and the rows go to stdout."""

import contextlib
import pickle
import sys

from .registry import load

if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        rows = load(sys.argv[1])(pickle.load(sys.stdin.buffer))
    pickle.dump(rows, sys.stdout.buffer)
