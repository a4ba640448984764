"""Cuts runs of bh short at their writes. No write is named here, so a new one is covered by itself."""

import re
from collections.abc import Iterable
from dataclasses import replace

from standins.control import Call, Rule

from .condition import fresh_key
from .install import Install, Result, finish
from .shell import eventually

MANNERS = {
    # The SDK would retry a 500 for seconds, to the same end.
    "fails": Rule("error", write=True, status=403),
    # Only once, so that what the SDK's retry meets is tested too.
    "reply-lost": Rule("drop", write=True, once_each=True),
    "killed": Rule("hold", write=True),
}


def one_of(signatures: Iterable[str]) -> str:
    return "|".join(re.escape(signature) for signature in signatures)


def none_of(signatures: Iterable[str]) -> str:
    return f"(?!(?:{one_of(signatures)})$).*"


def crash(
    install: Install, command: Iterable[str], manner: str, signature: str, **settings: str
) -> tuple[Result, list[Call]]:
    """One run whose matching writes go wrong in that manner, and all its writes."""
    control = fresh_key(replace(MANNERS[manner], signature=signature))
    process = install.start(*command, AWS_ACCESS_KEY_ID=control.key, **settings)
    if manner == "killed":
        try:
            eventually(
                "a write to be carried out, or the run to end",
                lambda: process.poll() is not None or any(c.fault and c.status for c in control.writes()),
                600,
            )
        finally:
            process.kill()
    result = finish(process)
    if manner != "fails":
        eventually("the last writes to land", lambda: all(c.status for c in control.writes() if c.fault))
    writes = control.writes()
    if manner == "fails" and any(call.fault for call in writes):
        assert MANNERS[manner].message in result.expect(1).err
    return result, writes


def crash_at_each_write(install: Install, command: Iterable[str], manner: str) -> set[str]:
    """Repeats the command until a run meets no write that has not gone wrong yet. Returns those writes."""
    struck: dict[str, str] = {}
    for _ in range(60):
        result, writes = crash(install, command, manner, none_of(struck))
        if not any(call.fault for call in writes):
            result.expect(0)
            return set(struck.values())
        struck |= {call.signature: call.operation for call in writes if call.fault}
    raise AssertionError(f"{command} never ran out of new writes: {list(struck)}")
