"""Plant each everyday fault in a few sound periods, one at a time, and see what the checks say."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice
from zlib import crc32

import numpy as np
import pandas as pd

from shiftguard._api import check_faults, compare_with
from shiftguard._compare.policy.policy import Policy
from shiftguard._core.options import LEAST_ROWS, Options
from shiftguard._core.results.verdict import Reason, Verdict
from shiftguard._gate.baseline import options_for
from shiftguard._gate.checker import Checker
from shiftguard._gate.findings import Finding, blocking, unanswered
from shiftguard._gate.live import LivePeriod
from shiftguard._gate.table import Stretch
from shiftguard._labels.target import read_target
from shiftguard._monitoring.rehearsal.faults import FAULTS, Fault, Site
from shiftguard._sources.base import joined
from shiftguard._table.reading.matching import settle
from shiftguard._table.reading.side import Side
from shiftguard._table.reading.time_range import timed_range
from shiftguard._table.values.hashing import fingerprints

#: From the weakest to the strongest.
OUTCOMES = ("missed", "notice", "quarantine", "block")
#: The fewest periods among which a majority can overrule an odd one.
_PERIODS = 3
#: A large table is thinned, but a period keeps this many rows. The checks look at no more of it.
_BATCH_ROWS = 2_000
#: A fault that changes a smaller share of the rows has not struck, as in a column of zeros.
_LEAST_SHARE = 0.01


@dataclass(frozen=True)
class Planted:
    """One fault in one column, and what the gate did about it in most periods."""

    #: None for a fault of the batch as a whole.
    column: str | None
    fault: str
    caught: bool
    outcome: str
    kind: str
    size: str
    #: The code of the check that caught it.
    code: str | None
    #: False where it had another outcome in one of the periods.
    is_steady: bool


@dataclass(frozen=True)
class Drill:
    """What a gate would catch, if later periods are like the recent ones.

    >>> trial = Planted("price", "nulls in 3%", False, "missed", "nulls", "small", None, True)
    >>> Drill((trial,), ("2025-03-03",)).to_frame()[["column", "fault", "caught"]]
      column        fault  caught
    0  price  nulls in 3%   False
    """

    trials: tuple[Planted, ...]
    #: The starts of the periods in which faults were planted.
    periods: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """A row for each `column` and `fault`. `caught` is true for any `outcome` but "missed"."""
        frame = pd.DataFrame(map(vars, self.trials), columns=list(Planted.__annotations__))
        return frame.astype({"caught": bool, "is_steady": bool})


@dataclass(eq=False)
class Stage:
    """A sound period and its reference, as the gate would compare them."""

    name: str
    reference: pd.DataFrame
    batch: pd.DataFrame
    times: pd.Series
    options: Options
    policy: Policy
    #: Late labels are judged by themselves, and only findings about them count.
    is_of_labels: bool

    def __post_init__(self) -> None:
        self.sorts = cache(self._sorts)

    @cached_property
    def untouched(self) -> Verdict:
        return check_faults(self.reference, self.batch, self.options, self.policy)

    def _sorts(self, column: str | None) -> frozenset[str]:
        """The sorts of column that it belongs to, which decide the faults that can strike it."""
        if column is None:
            return frozenset({"batch"})
        options, values = self.options, self.reference[column]
        if isinstance(values.dtype, pd.CategoricalDtype):
            values = values.astype(object)
        holds = pd.api.types.infer_dtype(values, skipna=True)
        is_label, is_key = column == options.target, column == options.key
        is_code = is_key or column in (*options.categorical, options.group, options.segment)
        is_code |= is_label and not read_target(self.reference, options).is_continuous
        is_number = holds in ("integer", "floating", "mixed-integer-float", "decimal")
        sorts = {
            "label" if is_label else "feature": True,
            "plain": not holds.startswith(("mixed", "unknown")) or is_number,
            "related": not is_key,
            "number": is_number and not is_code,
            "text": holds == "string" and not is_key,
            "slices": (holds == "string" or is_code) and not (is_label or is_key),
        }
        return frozenset(sort for sort in sorts if sorts[sort])

    def outcome(self, column: str | None, fault: Fault) -> tuple[str, str | None] | None:
        """With the code of the check that caught it. None where the fault cannot strike."""
        sorts = self.sorts(column)
        if fault.strikes not in sorts:
            return None
        # Each fault draws its own rows, so that drilling fewer columns changes no outcome.
        seed = crc32(f"{self.options.seed} {self.name} {column} {fault.name}".encode())
        name = column or str(self.options.time)
        rng = np.random.default_rng(seed)
        site = Site(self.reference, self.batch, self.times, name, sorts, rng)
        broken = fault.plant(site, fault.amount).reset_index(drop=True)
        share = _changed_share(self.batch, broken, column)
        if share < _LEAST_SHARE:
            return None
        sides = self.reference, broken, self.options, self.policy
        verdict = check_faults(*sides)
        # A segment, and some limits of a column's own, need more than the checks.
        has_more = column and column in (self.options.segment, *self.policy.column_limits)
        if has_more and not self.blocks(verdict):
            whole = compare_with(*sides).verdict
            verdict = whole if self.blocks(whole) else verdict
        if blocks := self.blocks(verdict):
            can_set_aside = share <= self.policy.max_faulty and all(each.rule for each in blocks)
            return "quarantine" if can_set_aside else "block", blocks[0].code
        news = unanswered(self._notices(verdict), self._notices(self.untouched), "notice")
        return ("notice", news[0].code) if news else ("missed", None)

    def blocks(self, verdict: Verdict) -> list[Reason]:
        return list(filter(self._counts, blocking(verdict.reasons)))

    def _notices(self, verdict: Verdict) -> list[Finding]:
        notices = filter(self._counts, verdict.notices)
        return [Finding.of(x, len(self.batch), "notice", None, values=False) for x in notices]

    def _counts(self, reason: Reason) -> bool:
        return not self.is_of_labels or self.options.target in reason.columns


def run_drill(
    last: LivePeriod,
    columns: Sequence[str],
    skipped: dict[str, str],
    progress: Callable[[str], None],
) -> Drill:
    """On the batch as a whole and on these columns, once the period `last` has been checked."""
    # What has cried wolf by now counts, as it will for the periods to come.
    episodes = options_for(last.at(last.number + 1)).episodes
    stages = label_stages = list(islice(_stages(last, episodes, of_labels=False), _PERIODS))
    target = last.table.target
    if last.has_late_labels and target in columns:
        label_stages = list(islice(_stages(last, episodes, of_labels=True), _PERIODS))
    trials: list[Planted] = []
    if not stages:
        skipped["the drill"] = "No recent period passes the checks, so none can take a fault."
        return Drill((), ())
    if not label_stages:
        skipped["the drill of the labels"] = "No recent period has sound and final labels."
    for place, column in enumerate([None, *columns], 1):
        progress(f"drill {place} of {len(columns) + 1}")
        own = label_stages if column == target else stages
        trials += filter(None, (_trial(own, column, fault) for fault in FAULTS))
    return Drill(tuple(trials), tuple(sorted({each.name for each in (*stages, *label_stages)})))


def _trial(stages: Sequence[Stage], column: str | None, fault: Fault) -> Planted | None:
    found = []
    for stage in stages:
        if outcome := stage.outcome(column, fault):
            found.append(outcome)
        if len(found) == 2 and found[0][0] == found[1][0]:
            break  # The third could not outvote these.
    if not found:
        return None
    found.sort(key=lambda each: OUTCOMES.index(each[0]))
    said, code = found[(len(found) - 1) // 2]
    is_steady = found[0][0] == found[-1][0]
    return Planted(
        column, fault.name, said != "missed", said, fault.kind, fault.size, code, is_steady
    )


def _stages(
    last: LivePeriod, episodes: tuple[Reason, ...] | None, *, of_labels: bool
) -> Iterator[Stage]:
    """The latest first. Untouched, each passes the checks, so a block is the fault's doing."""
    for period in reversed(last.at(last.number + 1).window):
        record = period.record
        is_too_small = period.rows < max(period.policy.min_rows, LEAST_ROWS)
        if unanswered(record.rows.findings) or record.is_held or is_too_small:
            continue
        if of_labels and (record.label_faults or period.final(last.number) != period.whole):
            continue
        if period.ledger.is_before_first(period.number):
            Checker(period).check()  # Its own window begins earlier than any that was judged.
        reference = period.reference(last.number if of_labels else period.number)
        if period.table.count(reference, labelled=True) >= LEAST_ROWS:
            options = replace(options_for(period), episodes=episodes)
            stage = _stage(period, reference, options, of_labels)
            if not stage.blocks(stage.untouched):
                yield stage


def _stage(
    period: LivePeriod, reference: list[Stretch], options: Options, of_labels: bool
) -> Stage:
    table, policy, both = period.table, period.policy, [*reference, period.whole]
    # Both sides are thinned alike, so that the batch still has its usual share of rows.
    share = min(max(options.max_rows / table.count(reference), _BATCH_ROWS / period.rows), 1)
    rows = table.select(both)
    side = Side(rows)
    rng = np.random.default_rng(options.seed)
    settle(side)
    held = len(rows.rows) / table.count(both)  # Under 1 where the table stays in its engine.
    kept = joined([each[rng.random(len(each)) < share / held] for each in side.chunks()])
    if "min_rows" in policy.chosen:
        policy = policy.with_limits(min_rows=int(policy.min_rows * min(share, held)))

    times = timed_range(kept, str(options.time))[1](kept)
    clock = period.schedule.calendar.clock(times).view(np.int64)
    order = np.argsort(clock, kind="stable")
    earlier, own = np.split(order, [np.searchsorted(clock[order], period.whole.start)])
    before, batch = (kept.iloc[each].reset_index(drop=True) for each in (earlier, own))
    if period.has_late_labels and not of_labels:
        batch = batch.drop(columns=options.target)
    return Stage(period.name, before, batch, pd.Series(clock[own]), options, policy, of_labels)


def _changed_share(batch: pd.DataFrame, broken: pd.DataFrame, column: str | None) -> float:
    if len(broken) != len(batch):
        return abs(len(broken) / len(batch) - 1)
    columns = list(batch.columns) if column is None else [column]
    return float(np.mean(fingerprints(batch, columns) != fingerprints(broken, columns)))
