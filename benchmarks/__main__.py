"""Run the benchmarks. Each section is a module whose `run(quick)` returns Markdown."""

from __future__ import annotations

import argparse
import sys
import time
from importlib import import_module
from pathlib import Path

from benchmarks.scope import SCOPE, Scope

SECTIONS = (
    *("streams", "new_streams", "stream_peers", "suggested"),
    *("closed_loop", "first_check", "airflow_year"),
    *("stream_weights", "transfers", "two_models", "lasting_loss", "lalonde"),
    *("stream_priors", "stream_shifts"),
    *("broken_columns", "segments", "text"),
    *("false_alarms", "power", "weights", "support", "airfoil", "explanations"),
    *("priors", "kinds", "performance", "learners"),
    *("speed", "scale", "history_length", "large_gate", "overview", "rehearsal"),
)
RESULTS = Path(__file__).with_name("results")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Only a run with no option rewrites its pages in benchmarks/results.",
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(SECTIONS))
    parser.add_argument("--quick", action="store_true", help="few cases, so rough figures")
    parser.add_argument("--tuning", action="store_true", help="leave out the held-out tables")
    parser.add_argument("--no-peers", action="store_true", help="run shiftguard alone")
    parser.add_argument("--seed", type=int, default=0, help="draw other cases")
    chosen = parser.parse_args()
    if unknown := [name for name in chosen.names if name not in SECTIONS]:
        parser.error(f"no section named {', '.join(unknown)}. Use: {', '.join(SECTIONS)}.")
    SCOPE.held_out, SCOPE.peers, SCOPE.seed = not chosen.tuning, not chosen.no_peers, chosen.seed

    for name in chosen.names or SECTIONS:
        started = time.process_time()
        section = import_module(f"benchmarks.{name}").run(chosen.quick).rstrip() + "\n"
        print(section, flush=True)
        print(f"{name}: {time.process_time() - started:.0f} CPU seconds here", file=sys.stderr)
        if Scope() == SCOPE and not chosen.quick:
            (RESULTS / f"{name}.md").write_text(section, encoding="utf-8")


if __name__ == "__main__":
    main()
