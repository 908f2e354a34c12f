"""A replay or a gate's history, summarised as a report is, and as a page with its timeline."""

from shiftguard._report.timeline.page import timeline_html
from shiftguard._report.timeline.periods import Timeline
from shiftguard._report.timeline.runs import cause, outcome
from shiftguard._report.timeline.summary import summarise_replay, timeline_dict, timeline_text

__all__ = [
    "Timeline",
    "cause",
    "outcome",
    "summarise_replay",
    "timeline_dict",
    "timeline_html",
    "timeline_text",
]
