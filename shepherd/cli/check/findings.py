"""What a check reports."""

from typing import Literal, NamedTuple

Verdict = Literal["ok", "warning", "failed"]


class Finding(NamedTuple):
    part: str
    verdict: Verdict
    detail: str
    """What was found and, unless all is well, how to mend it."""
