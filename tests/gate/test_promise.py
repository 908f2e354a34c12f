"""The one promise, in histories drawn at random and held against a few lines of plain model.

No row with a planted fault is handed over unless that fault was allowed, and no sound period is
lost without a word. Most histories run with checks that know the planted faults, so that a failure
is the ledger's, and a history takes a fraction of a second. A few run with the real checks.

For a long search, set HISTORIES to some thousands, or REAL_HISTORIES to some dozens.
"""

import os
import shutil
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

import shiftguard as sg
from shiftguard._core import files
from shiftguard._core.results.verdict import Action, Reason, Verdict
from shiftguard._gate import judge
from tests.gate.weeks import codes, gate_in, orders, start
from tests.report import reports

WEEKS, FIRST = 14, 8
COLUMNS = ("price", "size", "returned")
weeks, columns = st.integers(0, WEEKS - 1), st.sampled_from(COLUMNS)


class Killed(BaseException):
    pass


class Promise(RuleBasedStateMachine):
    CLEAN = orders(WEEKS)
    #: The real checks cannot tell which side is sound once faults are common.
    MOST_FAULTS = 2

    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.now, self.erased, self.has_note = FIRST, set(), False
        self.options = {"target": "returned", "window": "8W", "ignore": []}
        #: Each is {(week, column): the share of its rows}: planted, ever seen by a check, allowed.
        self.planted, self.seen, self.allowed = {}, defaultdict(float), defaultdict(float)
        #: {week: whether it may return once it is mended}
        self.rejected = {}

    def teardown(self):
        self.stack.close()

    @property
    def gate(self):
        return gate_in(self.folder, **self.options)

    def week_of(self, rows):
        return rows.index.to_numpy() // (len(self.CLEAN) // WEEKS)

    def is_planted(self, rows, column):
        shares = np.array([self.planted.get((week, column), 0) for week in range(WEEKS)])
        return rows.index.to_numpy() % 4 < 4 * shares[self.week_of(rows)]

    @property
    def table(self):
        rows = self.CLEAN[
            (self.week_of(self.CLEAN) <= self.now) & ~self.CLEAN["id"].isin(self.erased)
        ]
        broken = {"price": -9999, "size": -9999, "returned": 1 - rows["returned"]}
        rows = rows.assign(
            **{c: rows[c].mask(self.is_planted(rows, c), broken[c]) for c in COLUMNS}
        )
        return rows.assign(note=rows["id"] % 3) if self.has_note else rows

    def look(self):
        for fault, share in self.planted.items():
            self.seen[fault] = max(self.seen[fault], share)
        return self.table

    @initialize(delay=st.sampled_from([None, "14D", "10D"]), week=weeks, column=columns)
    def begin(self, delay, week, column):
        self.options["label_delay"] = delay
        self.update_in_place(week, column, 0.25)
        self.check(FIRST)

    @precondition(lambda self: self.now < WEEKS - 1)
    @rule(is_checked=st.booleans())
    def append_a_week(self, is_checked):
        self.now += 1
        if is_checked:
            self.check(self.now)

    @rule(week=weeks, column=columns, share=st.sampled_from([0.25, 0.75]))
    def update_in_place(self, week, column, share):
        if len(self.planted) < self.MOST_FAULTS or (week, column) in self.planted:
            self.planted[week, column] = 1 if column == "returned" else share

    @precondition(lambda self: self.planted)
    @rule(data=st.data())
    def mend(self, data):
        del self.planted[data.draw(st.sampled_from(sorted(self.planted)))]

    @rule(week=weeks)
    def erase_a_row_or_bring_it_late(self, week):
        self.erased ^= {int(self.CLEAN["id"][self.week_of(self.CLEAN) == week].iloc[9])}

    @rule()
    def add_a_column(self):
        self.has_note = True

    @rule(ignore=st.sampled_from([[], ["size"]]), window=st.sampled_from(["7W", "8W", "9W"]))
    def change_options(self, ignore, window):
        self.options |= {"ignore": ignore, "window": window}

    @rule(week=st.integers(FIRST - 1, WEEKS - 1))
    def check(self, week):
        self.gate.check(self.look(), start(min(week, self.now)))

    @rule(writes=st.integers(0, 2))
    def kill_a_check(self, writes):
        left, write = iter(range(writes)), files.write_bytes

        def dying(*arguments):
            if next(left, None) is None:
                raise Killed
            write(*arguments)

        with patch.object(files, "write_bytes", dying), suppress(Killed):
            self.check(self.now)

    @rule(week=weeks)
    def allow(self, week):
        with suppress(sg.InputError):  # It has no verdict.
            self.gate.allow(start(week), reason="Seen.")
            self.rejected.pop(week, None)
            self.allowed |= {fault: share for fault, share in self.seen.items() if fault[0] == week}

    @rule(week=st.integers(0, FIRST))
    def reject(self, week):
        self.gate.reject(start(week), reason="Broken.")
        self.rejected[week] = any(self.seen[week, column] for column in COLUMNS)
        self.allowed |= {(week, column): 0 for column in COLUMNS}

    @rule(is_whole=st.booleans(), is_restored=st.booleans())
    def lose_files(self, is_whole, is_restored):
        history, backup = self.folder / "history", self.folder / "backup"
        lost = sorted(history.glob("*" if is_whole else "*.rejected.*"))[: None if is_whole else 1]
        if not lost:
            return
        backup.mkdir(exist_ok=True)
        for file in lost:
            shutil.move(file, backup)
        assert codes(self.gate.check(self.table, start(self.now))) == ["damaged_record"]
        with pytest.raises(sg.InputError, match="damaged"):
            self.gate.training_rows(self.table)
        if is_restored or not is_whole:
            for file in lost:
                shutil.move(backup / file.name, file)
        else:
            shutil.rmtree(backup)
            self.gate.allow(start(self.now), reason="It is gone for good.")
            self.rejected, self.allowed = {}, defaultdict(float)
            self.check(self.now)

    @rule(is_checked=st.booleans())
    def train(self, is_checked):
        if is_checked:
            self.check(self.now)
        try:
            rows, _ = self.gate.training_rows(self.look())
        except sg.InputError as error:
            assert "did not hold" in str(error) or "was rejected" in str(error)
            return
        for week, own in rows.groupby(self.week_of(rows)):
            assert self.rejected.get(week, True)
            for column in set(COLUMNS) - set(self.options["ignore"]):
                if self.is_planted(own, column).any():
                    assert self.planted[week, column] <= self.allowed[week, column]
        if is_checked:
            self.assert_nothing_is_lost(rows)

    def sound_weeks(self):
        """Those of the window whose labels are final, with nothing planted and no rejection."""
        last = self.now - 2 * bool(self.options["label_delay"])
        window = range(max(self.now - int(self.options["window"][0]), 0), last + 1)
        return set(window) - {week for week, _ in self.planted} - set(self.rejected)

    def assert_nothing_is_lost(self, rows):
        report = sg.Report.load(self.folder / "runs" / f"{start(self.now):%Y-%m-%d}", rows=False)
        told = {each["period"] for each in report.metadata["training"] if each["why"]}
        for week in self.sound_weeks() - set(self.week_of(rows)):
            assert f"{start(week):%Y-%m-%d}" in told


class WithKnowingChecks(Promise):
    """Its checks find just the planted faults, so no sound row may be lost at all."""

    CLEAN, MOST_FAULTS = orders(WEEKS, rows=60), 4
    PASS = replace(reports.passing(), weights=None)

    def __init__(self):
        super().__init__()
        self.stack.enter_context(patch.multiple(judge, compare_with=self.compare, audit=self.audit))
        self.stack.enter_context(patch.object(sg.Report, "save"))
        self.stack.enter_context(patch.object(sg.Report, "load", side_effect=sg.InputError))

    def faults(self, rows, options):
        for column in sorted(set(COLUMNS) & set(rows) - set(options.ignore)):
            cells = rows[column].to_numpy(float)
            is_planted = np.abs(cells - self.CLEAN[column].to_numpy()[rows.index]) > 0
            if is_planted.any():
                share = is_planted.sum() / np.isfinite(cells).sum()
                yield Reason("sentinel", "Planted.", share, columns=(column,))

    def compare(self, reference, batch, options, policy):
        rows = batch.whole()
        found = replace(self.PASS, problems=tuple(self.faults(rows, options)), incoming_rows=60)
        return sg.Report.from_findings(found, policy)

    def audit(self, table, options, policy):
        rows = table.whole()
        found = {w: tuple(self.faults(own, options)) for w, own in rows.groupby(self.week_of(rows))}
        return {start(week): Verdict(Action.PASS, reasons, "") for week, reasons in found.items()}

    def assert_nothing_is_lost(self, rows):
        table = self.table
        expected = table["id"][np.isin(self.week_of(table), list(self.sound_weeks()))]
        assert pd.Index(expected).isin(rows["id"]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("machine", "histories"),
    [
        (WithKnowingChecks, int(os.environ.get("HISTORIES", "12"))),
        (Promise, int(os.environ.get("REAL_HISTORIES", "2"))),
    ],
)
def test_only_judged_or_allowed_rows_are_handed_over_and_none_is_lost_unsaid(machine, histories):
    class Ending(machine):
        def teardown(self):
            try:
                if "label_delay" in self.options and sys.exc_info()[0] is None:
                    self.train(is_checked=False)
                    self.train(is_checked=True)
            finally:
                super().teardown()

    run_state_machine_as_test(
        Ending, settings=settings(max_examples=histories, stateful_step_count=14, deadline=None)
    )
