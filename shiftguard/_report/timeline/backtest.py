"""How a model fared over a replay when it obeyed the gate, beside never and always retraining."""

from __future__ import annotations

from collections.abc import Sequence

from shiftguard._core.phrases import counted, number, percent
from shiftguard._core.results.backtest import STRATEGIES, Backtest
from shiftguard._core.results.verdict import Estimate
from shiftguard._report.timeline.page import points
from shiftguard._report.timeline.runs import Entry
from shiftguard._report.wording.escaping import printable
from shiftguard._report.wording.outline import Course, Section

_RIVALS = ("always", "never")
#: With the best and the worst period set aside, fewer than this leave no interval worth giving.
_FEWEST_PERIODS = 6
#: A loss within this share of another is not worth choosing between.
_NEGLIGIBLE = 0.005


def backtest_section(backtest: Backtest, drawn: Sequence[Entry]) -> Section:
    """Its charts have only the latest periods, which are `drawn`."""
    sentences = [
        f"The model's {backtest.loss} on each period, when trained only on earlier ones. Lower is "
        f"better. The gate blocked {counted(backtest.blocks, 'period')}."
    ]
    if not all(backtest.sound):
        sentences.append("No strategy is scored on a period that the gate found broken.")
    return Section(
        "backtest",
        "Backtest",
        sentences,
        header=("Strategy", f"Mean {backtest.loss}"),
        numeric=(1,),
        rows=[
            (STRATEGIES[name].capitalize(), "not scored" if loss is None else number(loss, 4))
            for name, loss in backtest.totals.items()
        ],
        charts=[_chart(backtest, rival, drawn) for rival in _RIVALS],
    )


def conclusion(backtest: Backtest, periods: Sequence[str]) -> str:
    """What the table's means show, and whether that holds without its most extreme periods."""
    scored = sum(saved is not None for saved in _savings(backtest, "always"))
    if scored < _FEWEST_PERIODS:
        return (
            f"The backtest has {counted(scored, 'sound period')} with labels, and a conclusion "
            f"takes {_FEWEST_PERIODS}. Replay a longer history."
        )
    said = " ".join(_against(backtest, rival, periods) for rival in _RIVALS)
    return f"{said} That is by the {backtest.loss} of {counted(scored, 'sound period')}."


def _chart(backtest: Backtest, rival: str, drawn: Sequence[Entry]) -> Course:
    return Course(
        title=f"Loss that the gate saved, against {STRATEGIES[rival]}",
        periods=[each.period for each in drawn],
        estimates=points(_savings(backtest, rival)[-len(drawn) :]),
        actions=[each.state for each in drawn],
        limits=[0.0] * len(drawn),
    )


def _against(backtest: Backtest, rival: str, periods: Sequence[str]) -> str:
    rival_loss, own_loss = (backtest.totals[name] or 0.0 for name in (rival, "gate"))
    gain = (rival_loss - own_loss) / (rival_loss or 1.0)
    said = f"Obeying the gate did {_compared(gain)} {STRATEGIES[rival]}"
    typical = _typical_saving(backtest, rival)
    is_clear = not typical.low <= 0 <= typical.high
    pairs = zip(_savings(backtest, rival), backtest.rows, strict=True)
    gaps = [abs(saved or 0.0) * rows for saved, rows in pairs]
    if abs(gain) < _NEGLIGIBLE:
        return f"{said}."
    if max(gaps) > sum(gaps) / 2:
        usual = f"did {_compared(typical.value)} it" if is_clear else "made no clear difference"
        period = printable(periods[gaps.index(max(gaps))], 40)
        return f"{said}, but one period made most of that: {period}. In the others it {usual}."
    return f"{said}." if is_clear and gain * typical.value > 0 else f"{said}, which may be chance."


def _compared(gain: float) -> str:
    if abs(gain) < _NEGLIGIBLE:
        return "as well as"
    return f"{percent(abs(gain))} {'better' if gain > 0 else 'worse'} than"


def _typical_saving(backtest: Backtest, rival: str) -> Estimate:
    """The share of the rival's loss that the gate saved, without the two most extreme periods.

    The interval is Tukey and McLaughlin's for a trimmed mean.
    """
    import numpy as np
    from scipy.special import stdtrit

    periods = zip(_savings(backtest, rival), backtest.losses[rival], backtest.rows, strict=True)
    scored = np.array(sorted(each for each in periods if each[0] is not None), dtype=float)
    saved, loss, rows = scored[1:-1].T
    mean = np.average(saved, weights=rows)
    scale = np.average(loss, weights=rows) or 1.0
    deviations = (np.clip(scored[:, 0], saved[0], saved[-1]) - mean) * scored[:, 2]
    error = np.sqrt(deviations @ deviations * len(saved) / (len(saved) - 1)) / rows.sum()
    margin = stdtrit(len(saved) - 1, 0.975) * error
    return Estimate(mean / scale, (mean - margin) / scale, (mean + margin) / scale)


def _savings(backtest: Backtest, rival: str) -> list[float | None]:
    """None for a period that is broken, or that some strategy could not score."""
    savings = []
    for place, losses in enumerate(zip(*backtest.losses.values(), strict=True)):
        is_scored = None not in losses and (not backtest.sound or backtest.sound[place])
        loss_of = dict(zip(backtest.losses, losses, strict=True))
        savings.append(loss_of[rival] - loss_of["gate"] if is_scored else None)
    return savings
