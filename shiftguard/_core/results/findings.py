"""All that one comparison measured."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from shiftguard._core.results.faults import Dates, Lag, Mark, Ordinary, Quarantine
from shiftguard._core.results.features import Profile, Shift, Support
from shiftguard._core.results.labels import METRICS, Concept, Kind, Label, Performance, Priors
from shiftguard._core.results.segments import UNJUDGED, Presence
from shiftguard._core.results.text import TextChange
from shiftguard._core.results.verdict import Reason, Verdict
from shiftguard._core.results.weights import Weights

if TYPE_CHECKING:
    from pandas import Series
else:
    Series = Any


@dataclass(frozen=True)
class TableInfo:
    """Which table was read."""

    #: With no credentials. None for a frame in memory.
    name: str | None
    #: The snapshot that was read, or else a digest of the contents.
    version: str | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Findings:
    """All that a comparison measured. A step that could not run is None, and is in `skipped`."""

    reference_rows: int
    incoming_rows: int
    shift: Shift | None = None
    support: Support | None = None
    weights: Weights | None = None
    priors: Priors | None = None
    performance: Performance | None = None
    concept: Concept | None = None
    #: None only where the batches could not be compared.
    kind: Kind | None = None
    #: Why `kind` is what it is, and what the data cannot tell. Quotes no values.
    kind_evidence: str = ""
    #: Faults that block under any policy, such as a column gone.
    problems: tuple[Reason, ...] = ()
    #: {step: why it did not run}. Quotes no values.
    skipped: dict[str, str] = field(default_factory=dict)
    #: {column: why it is not compared}. Quotes no values.
    left_out: dict[str, str] = field(default_factory=dict)
    #: {column: how it was checked}, for every column of either table. Quotes no values.
    checks: dict[str, str] = field(default_factory=dict, repr=False)
    #: Signs of a fault. The policy says which of them block.
    marks: tuple[Mark, ...] = field(default=(), repr=False)
    #: One boolean per incoming row, true where it is at fault. A fault of the whole batch marks
    #: every row. None in a summary read from a dict.
    faulty: Series = field(default=None, repr=False)
    #: How many rows `faulty` marks. None in a report from before there was such a mask.
    faulty_rows: int | None = field(default=None, repr=False)
    #: The faulty rows that were set aside, if any were.
    quarantine: Quarantine | None = None
    #: What the reference's past periods taught. None without `time=`.
    ordinary: Ordinary | None = None
    #: The batch's first and last time. None without `time=`.
    dates: Dates | None = field(default=None, repr=False)
    #: How far the batch lies outside the times that it should cover, if it does.
    lags: tuple[Lag, ...] = ()
    #: The tables, under "reference" and "incoming".
    tables: dict[str, TableInfo] = field(default_factory=dict, repr=False)
    #: A digest of the batch's rows, by which a later run can tell that it was given them again.
    batch_fingerprint: str | None = field(default=None, repr=False)
    #: Cautions that do not change the action. Quote no values.
    warnings: tuple[str, ...] = ()
    #: Share of incoming rows that are copies of reference rows.
    overlap: float = 0.0
    profiles: tuple[Profile, ...] = field(default=(), repr=False)
    #: The words that moved in each column of text. Quotes values.
    texts: tuple[TextChange, ...] = field(default=(), repr=False)
    #: With `segment=`: each segment's own findings, the worst first.
    by_segment: tuple[Segment, ...] = field(default=(), repr=False)
    #: The `key` column of each side, named and indexed as in the input.
    reference_keys: Series | None = field(default=None, repr=False)
    incoming_keys: Series | None = field(default=None, repr=False)

    @property
    def segments(self) -> dict[Label | None, Segment]:
        """{value of the `segment` column: its verdict and figures}."""
        return {each.value: each for each in self.by_segment}

    @property
    def has_past(self) -> bool:
        """Whether the reference held enough past periods to learn from."""
        return self.ordinary is not None and bool(self.ordinary.limits)

    @property
    def _classes_are_ranges(self) -> bool:
        return self.performance is not None and METRICS[self.performance.metric].reads == "values"


@dataclass(frozen=True, eq=False, kw_only=True)
class Segment(Findings):
    """The findings on one value of the `segment` column, and their verdict.

    >>> import numpy as np, pandas as pd, shiftguard as sg
    >>> rows = pd.DataFrame({"age": np.random.default_rng(0).normal(40, 10, 1200).round()})
    >>> rows["shop"] = ["north", "south"] * 600
    >>> batch = rows[600:].assign(age=rows["age"].mask(rows["shop"] == "south", -9999))
    >>> print(sg.compare(rows[:600], batch, segment="shop").segments["south"].verdict.action)
    block
    """

    column: str
    #: None for the rows where the column is null.
    value: Label | None
    presence: Presence
    verdict: Verdict = UNJUDGED
    #: `Condition.sql` for its rows. Quotes values.
    sql: str | None = field(default=None, repr=False)

    @property
    def is_judged(self) -> bool:
        """False for a segment that is new, or too small for its `pass` to mean anything."""
        return self.verdict.reasons[0].code != "not_judged"
