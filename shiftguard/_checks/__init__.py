"""Every decision on faults. This file lists the checks, and `run.py` says how they are judged.

It loads no numerical library, since reading a policy or a report needs it.
"""

from __future__ import annotations

from dataclasses import dataclass

from shiftguard._core.results.verdict import Action

_LOOK_UPSTREAM = "Look at the column upstream. If the change is real, allow it."
_CHECK_LOAD = "Check that the upstream load finished, then run the check again."
_MEND_LABELS = "Find out upstream how the labels were joined or filled. Do not train on them."


@dataclass(frozen=True)
class Check:
    """What the marks with one code mean. The code also names its limit in `column_limits`."""

    #: What its marks say, in words that quote no values.
    summary: str
    next_step: str = _LOOK_UPSTREAM
    #: Other faults leave this sign too, so it is a reason only where nothing else explains it.
    is_indirect: bool = False
    #: Its marks' words are whole sentences. Otherwise they follow the column's name.
    is_of_batch: bool = False
    action: Action = Action.BLOCK


#: Where one fault leaves several marks, the first check here that it fails explains it.
CHECKS = {
    "stale": Check(
        "the rows are old ones",
        "Find out why the batch was not renewed. If it is always late, allow it a lag in the "
        "policy.",
        is_of_batch=True,
    ),
    "loaded_twice": Check(
        "rows are there more than once",
        "Remove the second load upstream, then run the check again.",
        is_of_batch=True,
    ),
    "misdated": Check(
        "some rows are dated far outside the batch's period",
        "Find out upstream why those rows have such dates, then run the check again.",
        is_of_batch=True,
    ),
    "cut_short": Check("the batch covers only part of its period", _CHECK_LOAD, is_of_batch=True),
    "gap": Check("a stretch of the period has no rows", _CHECK_LOAD, is_of_batch=True),
    "changed_form": Check(
        "it is no longer written as it was",
        "Look at how the column is written upstream. If the change is meant, allow it.",
        is_of_batch=True,
    ),
    "swapped_columns": Check("it has changed places with another column"),
    "other_units": Check("its values look to be in other units"),
    "respelt": Check("its values are spelt in another way"),
    "sentinel": Check("one value far outside the others fills many rows"),
    "wild_labels": Check("some labels lie far outside the reference's", _MEND_LABELS),
    "constancy": Check("it no longer varies as it did"),
    "label_leak": Check(
        "it suddenly gives the label away",
        "Find out upstream whether the column is now filled after the outcome. Do not train on it.",
    ),
    "null_rise": Check(
        "it is null in more rows than it was",
        "Find out why the column is no longer filled, then run the check again.",
    ),
    "converted": Check("some of its values look to be in other units"),
    "far": Check("its values lie far outside the reference's"),
    "pile": Check("one value has taken over many rows"),
    "end_pile": Check("its smallest or largest value has taken over many rows"),
    "scale": Check("its values have another size"),
    "new_values": Check("it holds values that the reference lacks"),
    "labels_reversed": Check("its classes have changed places", _MEND_LABELS),
    "labels_stopped": Check(
        "one class of labels has stopped",
        "If labels take time to arrive, give the gate a `label_delay`. Otherwise find out upstream "
        "how they were filled. Do not train on them.",
    ),
    "new_column": Check(
        "the column is new", "Add it to `ignore` if no model should use it.", is_of_batch=True
    ),
    "null_fall": Check("it is filled in rows where it was null"),
    "missing_slice": Check(
        "a value that past periods had is missing",
        "Find out upstream where those rows went, then run the check again.",
        is_indirect=True,
    ),
    "surplus": Check(
        "the batch has far more rows than its period usually does",
        "Look upstream for a second load, or for a join that multiplied the rows.",
        is_indirect=True,
        is_of_batch=True,
    ),
    "moved_alone": Check("it changed, and the columns that go with it did not", is_indirect=True),
    "relation": Check("it no longer goes with the other columns", is_indirect=True),
    "new_link": Check("it is out of line in one slice or stretch of rows", is_indirect=True),
    "shift": Check("its values are spread as in no past period", action=Action.REWEIGHT),
}
