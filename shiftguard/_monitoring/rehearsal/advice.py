"""The questions that a gate would have asked, and the options that help where it errs."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shiftguard._compare.policy.policy import Policy
from shiftguard._core.errors import InputError
from shiftguard._core.phrases import counted, listed, quoted
from shiftguard._gate.findings import blocking, in_a_row, subjects_of
from shiftguard._monitoring.rehearsal.drill import Planted
from shiftguard._report.report import Report

_LONGER = "A longer period (`every=`) holds more rows, in which a smaller fault stands out."
_UNSUPPORTED = "`max_unsupported=0.01` blocks new values in over 1% of the rows."
_MIN_ROWS = "`min_rows=` blocks a period with fewer rows than you know a whole one to have."
_UPSTREAM = "No option helps. Test upstream that each row's id is unique."
#: For a kind of fault that was missed. A column that missed it takes the place of COLUMN.
_REMEDIES = {
    "nulls": '`column_limits={COLUMN: {"null_rise": 0.01}}` blocks a smaller rise in nulls.',
    "stuck": '`column_limits={COLUMN: {"pile": 0.1}}` blocks a smaller pile in a number. For a '
    "category, limit its `distance`, which real drift may pass too.",
    "shuffled": 'Where the large one is caught, `column_limits={COLUMN: {"relation": 0.15}}` may '
    "catch the small. Elsewhere no option helps, since no other column is related closely enough.",
    "other units": '`column_limits={COLUMN: {"distance": 0.2}}` blocks any large move, and so real '
    "drift too.",
    "slice gone": "`segment=COLUMN` expects rows of each of its values.",
    **dict.fromkeys(("new value", "respelt"), _UNSUPPORTED),
    **dict.fromkeys(("loaded twice", "sent again"), _UPSTREAM),
    **dict.fromkeys(("cut short", "gap", "rows lost"), _MIN_ROWS),
}
#: For a check that keeps asking, where something serves better than making it a notice.
_QUIETENERS = {
    "too_few_rows": "Choose a longer period (`every=`), or set `min_rows` lower.",
    "labels_stopped": "If labels take time to arrive, give the gate a `label_delay`.",
    "missing_support": "If such rows are routine, raise `max_unsupported`.",
    "null_rise": "If nulls come and go, raise `max_null_rise`, or that column's `null_rise`.",
    "column_limit": "Raise that limit in `column_limits`.",
}
#: A block that has run for this many periods, up to the latest, may be a change for good.
_LASTING = 3


@dataclass(frozen=True)
class Question:
    """Periods in a row that were blocked for one fault. A person looks into them once."""

    #: The place of its first period among the rehearsal's, and how many periods it lasts.
    first: int
    periods: int
    code: str
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Advice:
    """A blind spot or a noisy check, and what helps. Neither quotes the data."""

    finding: str
    remedy: str


def questions_in(reports: Sequence[Report]) -> tuple[Question, ...]:
    """As in a gate's overview, a block goes on while it has a column in common throughout."""
    blocks = [blocking(report.verdict.reasons) for report in reports]
    questions = []
    for places in in_a_row(range(len(reports)), lambda place: subjects_of(blocks[place])):
        first = blocks[places[0]][0]
        questions.append(Question(places[0], len(places), first.code, first.columns))
    return tuple(questions)


def on_noise(questions: Sequence[Question], periods: int) -> Iterator[Advice]:
    by_code = defaultdict(list)
    for each in questions:
        by_code[each.code].append(each)
    for code, asked in by_code.items():
        columns = dict.fromkeys(name for each in asked for name in each.columns[:1])
        subject = quoted(code) + (f" in {listed(columns)}" if columns else "")
        last = asked[-1]
        remedy = _QUIETENERS.get(code) or _as_notice(code)
        if len(asked) > 1:
            yield Advice(f"{subject} asked {len(asked)} times.", remedy)
        elif last.periods >= _LASTING and last.first + last.periods == periods:
            lasting = "If the change is real, allow its first period with `lasting=True`."
            finding = f"{subject} has blocked the latest {last.periods} periods."
            yield Advice(finding, remedy if code == "too_few_rows" else lasting)


def on_blind_spots(trials: Sequence[Planted]) -> Iterator[Advice]:
    """The kinds that are missed at their large size come first."""
    missed, noticed = defaultdict(list), defaultdict(list)
    for each in sorted(trials, key=lambda trial: trial.size != "large"):
        if each.outcome == "missed":
            missed[each.kind].append(each)
        elif each.outcome == "notice":
            noticed[each.code].append(each)
    for kind, found in missed.items():
        # Where even the large size is missed, the small one needs no mention.
        large = [each for each in found if each.size == "large"]
        small = [each for each in found if each.column not in {x.column for x in large}]
        finding = " ".join(f"Misses “{x[0].fault}”{_where(x)}." for x in (large, small) if x)
        column = json.dumps((small or large)[0].column, ensure_ascii=False)
        yield Advice(finding, _REMEDIES.get(kind, _LONGER).replace("COLUMN", column))
    for code, found in noticed.items():
        finding = f"{quoted(code)} gives only a notice of {counted(len(found), 'fault')}"
        yield Advice(f"{finding}{_where(found)}.", f'`severity={{"{code}": "block"}}` blocks them.')


def _where(trials: Sequence[Planted]) -> str:
    columns = dict.fromkeys(each.column for each in trials if each.column is not None)
    return f" in {listed(columns, most=4)}" if columns else ""


def _as_notice(code: str) -> str:
    try:
        Policy(severity={code: "notice"})
    except InputError:
        return "No option makes this a notice. Mend the table, or `ignore=` a column at fault."
    return f'If those periods were sound, `severity={{"{code}": "notice"}}` stops the blocks.'
