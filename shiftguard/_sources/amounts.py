"""The one reader of numbers that are written as text, such as 1,008.53, $1.2M or 70,5 kg.

The caller says which mark is the decimal one. Digits are Western, and thousands come in groups of
three.
"""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

#: {a way of writing numbers: its decimal mark, and its mark for thousands}
MARKS = {"point": (".", ","), "comma": (",", ".")}
#: These divide thousands too.
_GAPS = " '\u00a0\u202f\u2019"
_SCALES = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "bn": 1e9}
#: Much-traded currencies. Any three capitals would take in ids, such as INV 1042.
_CURRENCY_CODES = "AUD|BRL|CAD|CHF|CNY|DKK|EUR|GBP|HKD|INR|JPY|KRW|MXN|NOK|NZD|PLN|SEK|SGD|USD|ZAR"


def read_amounts(text: pa.Array, spelling: str) -> tuple[pa.Array, pa.Array]:
    """Each cell's number, and its unit: "$", "%", "kg" or "". Both are null for a word.

    K, M and B are part of the number, so that 980K and 1.2M share a unit.
    """
    point, group = MARKS[spelling]
    digits = rf"(?:[1-9]\d{{0,2}}(?:[{group}{_GAPS}]\d{{3}})+|\d+)"
    size = rf"(?:{digits}(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][+-]?\d+)?|(?i:inf(?:inity)?)$"
    prefix = rf"[A-Z]{{0,2}}\p{{Sc}}|%|(?:{_CURRENCY_CODES})[ \x{{a0}}]"
    pattern = (
        rf"^(?P<sign>[+\-\x{{2212}}]?)(?P<before>{prefix}|)\s*(?P<inner>[\-\x{{2212}}]?)"
        rf"(?P<size>{size})(?P<scale>(?:[kKMB]|bn)\b|)[\s\x{{a0}}]*(?P<after>[^\d\s]{{0,8}})$"
    )
    # A whole number with one letter, such as 12A or 14B, is a seat or a flat.
    is_code = pc.match_substring_regex(text, r"^\d+[A-JLN-Za-jl-z]$")
    parts = pc.extract_regex(pc.if_else(is_code, None, text), pattern).flatten()
    sign, before, inner, size, scale, after = (part.cast(pa.string()) for part in parts)
    bare = pc.replace_substring_regex(size, f"[{group}{_GAPS}]", "")
    numbers = pc.replace_substring(bare, point, ".").cast(pa.float64())
    factors = pa.array(_SCALES.values()).take(pc.index_in(scale, pa.array(list(_SCALES))))
    is_negative = pc.is_in(pc.binary_join_element_wise(sign, inner, ""), pa.array(["-", "\u2212"]))
    factors = pc.if_else(is_negative, pc.negate(factors), factors)
    return pc.multiply(numbers, factors), pc.binary_join_element_wise(before, after, "")
