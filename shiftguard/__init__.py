"""Compare an incoming batch with the reference before a pipeline retrains on it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shiftguard._core.version import __version__ as __version__

if TYPE_CHECKING:
    from shiftguard._api import compare as compare
    from shiftguard._api import estimate_weights as estimate_weights
    from shiftguard._api import measure_shift as measure_shift
    from shiftguard._api import measure_support as measure_support
    from shiftguard._compare.policy.policy import Policy as Policy
    from shiftguard._core.errors import InputError as InputError
    from shiftguard._core.errors import ShiftguardError as ShiftguardError
    from shiftguard._core.errors import SourceError as SourceError
    from shiftguard._core.results.findings import Segment as Segment
    from shiftguard._core.results.verdict import Action as Action
    from shiftguard._core.results.verdict import Estimate as Estimate
    from shiftguard._gate.gate import Gate as Gate
    from shiftguard._gate.recording import record_run as record_run
    from shiftguard._labels.priors import estimate_priors as estimate_priors
    from shiftguard._monitoring.promotion import promote as promote
    from shiftguard._monitoring.replay import Replay as Replay
    from shiftguard._monitoring.replay import replay as replay
    from shiftguard._report.report import Report as Report
    from shiftguard._retraining import Gain as Gain
    from shiftguard._retraining import ReweightedEstimator as ReweightedEstimator
    from shiftguard._retraining import Update as Update
    from shiftguard._retraining import adjust_probabilities as adjust_probabilities
    from shiftguard._retraining import compare_models as compare_models
    from shiftguard._retraining import estimate_weighting_gain as estimate_weighting_gain
    from shiftguard._retraining import fit_weighted as fit_weighted
    from shiftguard._retraining import update_model as update_model
    from shiftguard._sources.table import Table as Table

# Names load on first use: Airflow imports this package on every parse of a DAG file.
_EXPORTS = {
    "_api": ("compare", "estimate_weights", "measure_shift", "measure_support"),
    "_core.errors": ("InputError", "ShiftguardError", "SourceError"),
    "_labels.priors": ("estimate_priors",),
    "_retraining": (
        "Gain",
        "ReweightedEstimator",
        "Update",
        "adjust_probabilities",
        "compare_models",
        "estimate_weighting_gain",
        "fit_weighted",
        "update_model",
    ),
    "_report.report": ("Report",),
    "_compare.policy.policy": ("Policy",),
    "_core.results.findings": ("Segment",),
    "_core.results.verdict": ("Action", "Estimate"),
    "_gate.gate": ("Gate",),
    "_gate.recording": ("record_run",),
    "_monitoring.promotion": ("promote",),
    "_sources.table": ("Table",),
    "_monitoring.replay": ("Replay", "replay"),
}
_HOME = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module 'shiftguard' has no attribute {name!r}")
    return getattr(import_module(f"shiftguard.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
