"""The summary as GitHub-flavoured Markdown, in which users' text stays text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from shiftguard._report.wording.escaping import pieces
from shiftguard._report.wording.outline import Section, Summary

_SYNTAX = re.compile(r"[\\`*_\[\]&~$]|<(?! )|^[-+#=>]|(?<=^\d)[.)](?= )")
#: Hosts make these into links and mentions even when they are escaped.
_LIVE_MARK = re.compile(r"://|www\.|@", re.IGNORECASE)


def markdown(summary: Summary) -> str:
    blocks = [
        f"### {summary.badge.upper()}: {inline([summary.headline])}",
        summary.scope,
        "\n".join(f"- {inline([reason])}" for reason in summary.reasons),
        *(f"**{label}:** {inline([text])}" for label, text in summary.notices),
        summary.next_step and f"**Next:** {inline([summary.next_step])}",
        inline([summary.other_way]),
        _facts(summary.about),
    ]
    sections = filter(Section.has_text, summary.sections)
    for is_folded, alike in groupby(sections, lambda section: section.is_folded):
        body = [block for section in alike for block in _section(section)]
        blocks += (
            ["<details><summary>Details</summary>", *body, "</details>"] if is_folded else body
        )
    return "\n\n".join(filter(None, [*blocks, _facts(summary.sources)])) + "\n"


def _facts(facts: Sequence[tuple[str, str]]) -> str:
    return "; ".join(f"**{label}:** {inline([text])}" for label, text in facts)


def _section(section: Section) -> Iterator[str]:
    yield f"#### {inline([section.title])}"
    yield inline([" ".join(section.sentences)])
    yield section.rule and inline(["The rows where ", section.rule])
    if section.rows:
        yield _table(section.header, section.rows, section.numeric)
    yield "\n".join(f"- {inline(item)}" for item in section.items)
    yield inline([section.footnote])


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], numeric: Sequence[int]) -> str:
    lines = [[inline([cell]).replace("|", "\\|") for cell in row] for row in (header, *rows)]
    lines.insert(1, ["--:" if place in numeric else "---" for place in range(len(header))])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def inline(texts: Iterable[str]) -> str:
    words = (
        (word, is_code or bool(_LIVE_MARK.search(word)))
        for text in texts
        for part, is_code in pieces(text)
        for word in re.split("( )", part)
        if word
    )
    # Neighbouring code is joined, since two spans that touch would be read as one longer fence.
    runs = (
        ("".join(w for w, _ in run), is_code) for is_code, run in groupby(words, lambda w: w[1])
    )
    return "".join(_code(run) if is_code else _SYNTAX.sub(r"\\\g<0>", run) for run, is_code in runs)


def _code(text: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if len(fence) > 1 or text.startswith(" ") else ""
    return f"{fence}{padding}{text}{padding}{fence}"
