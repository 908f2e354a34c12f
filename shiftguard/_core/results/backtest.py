"""A model's loss over a history, under each way of deciding when to retrain it."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import compress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pandas import DataFrame

#: Each way, and its name in words.
STRATEGIES = {
    "never": "never retraining",
    "always": "always retraining",
    "gate": "obeying the gate",
}


@dataclass(frozen=True)
class Backtest:
    """Each period's loss, from models that had seen only earlier periods. Lower is better."""

    #: What is measured: "log loss", "error rate", "MAE" or "MSE".
    loss: str
    periods: tuple[str, ...] = field(repr=False)
    #: The labelled rows of each period.
    rows: tuple[int, ...] = field(repr=False)
    #: {"never", "always" or "gate": each period's mean loss, or None where it has no labels or
    #: the model could not score it}
    losses: dict[str, tuple[float | None, ...]] = field(repr=False)
    #: How many periods the gate blocked, and so kept out of training.
    blocks: int
    #: Whether the gate took each period as sound. Its quarantined rows are not scored.
    sound: tuple[bool, ...] = field(default=(), repr=False)

    @property
    def totals(self) -> dict[str, float | None]:
        """The mean loss per row, over the sound periods that all three models could score.

        A model's loss on a broken period says nothing of the model, and can outweigh all others.
        """
        by_period = zip(self.rows, *self.losses.values(), strict=True)
        is_sound = self.sound or (True,) * len(self.rows)
        scored = [each for each in compress(by_period, is_sound) if None not in each]
        rows = sum(period[0] for period in scored)
        return {
            name: sum(period[0] * period[place] for period in scored) / rows if rows else None
            for place, name in enumerate(self.losses, start=1)
        }

    def to_frame(self) -> DataFrame:
        """One row per period: its labelled rows, and the loss under each strategy."""
        import pandas as pd

        frame = pd.DataFrame({"period": self.periods, "rows": self.rows, **self.losses})
        return frame.astype(dict.fromkeys(self.losses, float))
