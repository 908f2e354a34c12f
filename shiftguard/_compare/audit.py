"""Judge every period of one table by the checks alone, in time order.

The periods are taken some at a time, each lot behind the latest sound ones. One pass of the checks
judges a whole lot, so an audit costs only a few times what one check does.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from shiftguard._checks.learner import CONTEXT
from shiftguard._checks.ordinary import limits_on_faults
from shiftguard._checks.run import run_checks
from shiftguard._compare.census import take_census
from shiftguard._compare.checking import Encoded, check, scene_of
from shiftguard._compare.policy.decide import decide_on_faults
from shiftguard._compare.policy.fault_rules import is_users_limit
from shiftguard._compare.policy.limits import Limits
from shiftguard._compare.policy.notices import ended_episodes
from shiftguard._compare.read import Drawn, Inputs
from shiftguard._compare.steps import encode
from shiftguard._core.durations import parse_every
from shiftguard._core.options import Options
from shiftguard._core.results.faults import FEWEST_PERIODS, Mark
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.verdict import Action, Verdict
from shiftguard._table.columns.prepare import flaws_of_form
from shiftguard._table.time.past import Places, as_moments, on_clock
from shiftguard._table.time.periods import Grid
from shiftguard._table.time.timing import MOST_PERIODS
from shiftguard._table.values.dates import read_times

#: A period's ids and dates are held against those of this many sound periods.
_FORM_PERIODS = 3


def audit_periods(table: Drawn, options: Options, policy: Limits) -> dict[pd.Timestamp, Verdict]:
    """`options.span` is that of any one period, and fixes where all of them start."""
    assert options.span is not None and options.every is not None
    start = options.span[0]
    grid = Grid.starting_at(parse_every(options.every), start.replace(tzinfo=None))
    times = on_clock(read_times(table.sample[options.time])[0], start.tzinfo)
    dated = np.flatnonzero(~np.isnan(times))
    by_period = pd.Series(dated).groupby(grid.numbers(as_moments(times[dated])))
    rows = {int(number): places.to_numpy() for number, places in by_period}
    audit = _Audit(table, options, policy, grid, rows)
    waiting = sorted(rows)
    while waiting:
        context = audit.sound()[-CONTEXT:]
        count = MOST_PERIODS + 1 - len(context)
        audit.judge(context, waiting[:count])
        waiting = waiting[count:]
    return {grid.start(number): verdict for number, verdict in audit.verdicts.items()}


@dataclass(eq=False)
class _Audit:
    table: Drawn
    options: Options
    policy: Limits
    grid: Grid
    #: The places of each period's rows.
    rows: dict[int, Places]
    verdicts: dict[int, Verdict] = field(default_factory=dict)
    #: The columns of ids and dates, which are checked by their form.
    markers: list[str] = field(default_factory=list)

    def sound(self) -> list[int]:
        return [number for number, each in self.verdicts.items() if each.action != Action.BLOCK]

    def judge(self, context: list[int], lot: list[int]) -> None:
        together = dict(self._findings_together([*context, *lot], lot))
        for number in lot:
            # A period too small to join the others, or one of too few, is compared by itself.
            findings = together.get(number) or self._findings_alone(number)
            if number in together:
                more = *self._flaws(number), *self._for_own_limits(number)
                findings = replace(findings, marks=(*findings.marks, *more))
            if findings.ordinary is not None:
                earlier = [(*x.reasons, *x.notices) for x in self.verdicts.values()]
                episodes = (*(self.options.episodes or ()), *ended_episodes(earlier))
                findings = replace(findings, ordinary=replace(findings.ordinary, episodes=episodes))
            self.verdicts[number] = decide_on_faults(self.policy, findings)

    def _findings_together(
        self, numbers: list[int], lot: list[int]
    ) -> Iterator[tuple[int, Findings]]:
        if len(numbers) <= FEWEST_PERIODS:
            return
        encoded = self._encoded(numbers[:-1], numbers[-1], may_be_null=True)
        if encoded.timing.past is None:
            return
        self.markers = encoded.prepared.markers
        counted = take_census(encoded.inputs, encoded.prepared)
        scene = scene_of(encoded, self.policy, counted, judges_all=True)
        found = run_checks(scene)
        starts = encoded.timing.past.calendar.starts
        for period, number in enumerate(self.grid.numbers(as_moments(starts)).tolist()):
            if number in lot:
                yield (
                    number,
                    Findings(
                        reference_rows=encoded.findings.reference_rows,
                        incoming_rows=self._drawn([number]).side.population,
                        marks=found[period].marks,
                        ordinary=limits_on_faults(scene, found, period, 1),
                    ),
                )

    def _findings_alone(self, number: int) -> Findings:
        others = self._nearest(number, CONTEXT)
        if not others:  # The only period has nothing to be held against.
            return Findings(reference_rows=0, incoming_rows=len(self.rows[number]))
        findings = check(self._encoded(others, number), self.policy).findings
        return replace(findings, lags=())

    def _for_own_limits(self, number: int) -> list[Mark]:
        """A user's limits are on measures that only the check of a single period takes."""
        if not (self.policy.column_limits or "max_null_rise" in self.policy.chosen):
            return []
        return [x for x in self._findings_alone(number).marks if is_users_limit(self.policy, x)]

    def _flaws(self, number: int) -> list[Mark]:
        names = {*self.markers, self.options.key} - {None, self.options.time}
        if not names:
            return []
        sides = self._drawn(self._nearest(number, _FORM_PERIODS)), self._drawn([number])
        faults = flaws_of_form(
            sides[0].sample, sides[1].sample, self.options, sorted(map(str, names))
        )
        return [Mark.of_problem(each) for each in faults]

    def _nearest(self, number: int, count: int) -> list[int]:
        """The latest sound periods. The oldest have too few, and take those after them too."""
        later = [each for each in self.rows if each > number]
        sound = [each for each in self.sound() if each < number][-count:]
        return sound + later[: max(min(count, FEWEST_PERIODS + 1) - len(sound), 0)]

    def _encoded(self, reference: list[int], batch: int, *, may_be_null: bool = False) -> Encoded:
        assert self.options.span is not None
        zone = self.options.span[0].tzinfo
        start, end = (
            self.grid.start(each).tz_localize(zone, ambiguous=True, nonexistent="shift_forward")
            for each in (batch, batch + 1)
        )
        # Nobody has answered for these periods, so no fault becomes ordinary by lasting.
        options = replace(self.options, span=(start, end), episodes=())
        before = self._drawn(reference)
        if options.target is not None and before.sample[options.target].isna().all():
            options = options.without_labels()  # A young table's may not be final yet.
        inputs = Inputs(before, self._drawn([batch]), options, [])
        return encode(inputs, has_table=False, may_be_null=may_be_null)

    def _drawn(self, numbers: list[int]) -> Drawn:
        places = np.concatenate([self.rows[number] for number in numbers] or [np.zeros(0, int)])
        return Drawn.of_rows(self.table.sample.iloc[places], round(len(places) / self.table.share))
