"""Periods in time order, as a table, a strip and charts. A replay's summary is made of these."""

from shiftguard._report.timeline.replay import summarise_replay as summarise_replay
from shiftguard._report.timeline.replay import timeline_dict as timeline_dict
from shiftguard._report.timeline.replay import timeline_html as timeline_html
from shiftguard._report.timeline.replay import timeline_text as timeline_text
from shiftguard._report.timeline.runs import cause as cause
