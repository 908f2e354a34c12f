"""Every reason code that the source can raise."""

import re
from pathlib import Path

import shiftguard
from shiftguard._checks import CHECKS


def reason_codes():
    files = Path(shiftguard.__file__).parent.rglob("*.py")
    source = "".join(path.read_text(encoding="utf-8") for path in files)
    return {*CHECKS, *re.findall(r'\b(?:[Rr]eason|Finding)\(\s*"(\w+)"', source), "segment_changed"}
