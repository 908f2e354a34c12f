"""The weight function as JSON, and back, without pickle.

Reading builds only the parts in `SCHEMA`. So a tampered file can give wrong numbers, but it cannot
run code.
"""

from __future__ import annotations

import base64
import json
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from shiftguard._core.results.weights import Weights
from shiftguard._labels.classes import Classes, LabelWeigher
from shiftguard._shift.classifier.domain import Ratio
from shiftguard._shift.classifier.pairs import Pair
from shiftguard._shift.classifier.scorer import Scorer
from shiftguard._shift.classifier.term_model import TermModel
from shiftguard._shift.weights.function import FeatureRatio, LabelRatio, WeightFunction
from shiftguard._table.columns.binned import Encoder
from shiftguard._table.kinds.category import Category
from shiftguard._table.kinds.clock import Clock
from shiftguard._table.kinds.column import Binning
from shiftguard._table.kinds.nulls import Nulls
from shiftguard._table.kinds.number import Boolean, Number
from shiftguard._table.kinds.record import Fields
from shiftguard._table.kinds.tags import Tags
from shiftguard._table.kinds.text import Text
from shiftguard._table.kinds.text_grams import Vocabulary
from shiftguard._table.kinds.text_model import TextModel
from shiftguard._table.kinds.vector import Vector
from shiftguard._table.values.spellings import Reading

FORMAT_VERSION = 1

#: {a part's name in the file: (its class, its fields)}. The text is the format and never changes,
#: whatever the classes are called or wherever they live. A new field needs a default.
SCHEMA: dict[str, tuple[type, str]] = {
    "WeightFunction": (WeightFunction, "ratio clip strength carried means readings"),
    "Reading": (Reading, "spelling null_words signs"),
    "LabelRatio": (LabelRatio, "target weigher"),
    "LabelWeigher": (LabelWeigher, "classes class_weights"),
    "Classes": (Classes, "labels edges"),
    "FeatureRatio": (FeatureRatio, "scorer"),
    "Scorer": (Scorer, "encoder ratio seed group"),
    "Ratio": (Ratio, "pairs models slope intercept"),
    "Pair": (Pair, "first second levels"),
    "TermModel": (TermModel, "offset terms"),
    "Encoder": (Encoder, "features"),
    "Binning": (Binning, "edges bin_of_label"),
    "Number": (Number, "decimals origin unit is_written written_unit"),
    "Boolean": (Boolean, "decimals origin unit is_written written_unit"),
    "Category": (Category, "labels is_numeric"),
    "Clock": (Clock, ""),
    "Presence": (Nulls, ""),
    "Record": (Fields, "fields"),
    "Tags": (Tags, "tags"),
    "Vector": (Vector, "centre axes clusters"),
    "Text": (Text, "model grouped group_folds"),
    "TextModel": (
        TextModel,
        "seen counts vocabulary contrasts topics typical_rarity contrast_weight",
    ),
    "Vocabulary": (Vocabulary, "buckets weights"),
}
_NAMES = {part: name for name, (part, _) in SCHEMA.items()}
_COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "frozenset": frozenset}
#: Booleans, integers and floats. An array of objects would hold pointers.
_NUMERIC_KINDS = "biuf"


def function_bytes(function: WeightFunction) -> bytes:
    content = {"format_version": FORMAT_VERSION, "value": _encoded(function)}
    return json.dumps(content, separators=(",", ":")).encode()


def with_saved_function(weights: Weights, data: bytes) -> Weights:
    """A function that cannot be read must not keep the rest of a report from opening."""
    try:
        content = json.loads(data)
        is_known = content["format_version"] == FORMAT_VERSION
        function = _decoded(content["value"]) if is_known else None
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        function = None
    if isinstance(function, WeightFunction):
        return replace(weights, function=function)
    return replace(weights, function_state="unreadable")


def _encoded(value: Any) -> Any:
    """A plain value as it is, and any other as [its type, its content]."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in _NUMERIC_KINDS:
        return ["array", [value.dtype.str, value.shape, base64.b64encode(value.tobytes()).decode()]]
    if isinstance(value, pd.Index):
        return ["index", [_encoded(label) for label in value]]
    if isinstance(value, dict):
        return ["dict", [[_encoded(part) for part in item] for item in value.items()]]
    if type(value) in _COLLECTIONS.values():
        items = sorted(value) if isinstance(value, frozenset) else value
        return [type(value).__name__, [_encoded(item) for item in items]]
    name = _NAMES[type(value)]
    return [name, {field: _encoded(getattr(value, field)) for field in SCHEMA[name][1].split()}]


def _decoded(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    name, body = content
    if name == "array":
        dtype, shape, text = body
        if np.dtype(dtype).kind not in _NUMERIC_KINDS:
            raise ValueError("an array does not hold numbers")
        return np.frombuffer(base64.b64decode(text), dtype).reshape(shape)
    if name == "index":
        return pd.Index([_decoded(label) for label in body], dtype=object)
    if name == "dict":
        return {_decoded(key): _decoded(item) for key, item in body}
    if name in _COLLECTIONS:
        return _COLLECTIONS[name](_decoded(item) for item in body)
    body.pop("words_p_value", None)  # Earlier files hold it, and nothing ever read it.
    return SCHEMA[name][0](**{field: _decoded(item) for field, item in body.items()})
