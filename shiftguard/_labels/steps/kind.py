"""Whether label shift accounts for what moved, and the name of the shift.

Without incoming labels, label shift can be refuted and covariate shift cannot. So a shift is taken
for label shift where the shares moved and nothing refutes it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from shiftguard._core.arrays import Floats
from shiftguard._core.phrases import p_value, percent
from shiftguard._core.results.labels import Kind
from shiftguard._labels.inference import p_value_of_largest, standardised, variance
from shiftguard._labels.labelled import LabelledRows
from shiftguard._labels.learners.features import NULL_RANK, mid_ranks
from shiftguard._labels.matching import Shares, by_confusion, by_em
from shiftguard._labels.steps.concept import Relation
from shiftguard._labels.target import Target

#: Beside another shift, a smaller change in the relation does not give its name to the whole.
_LEAST_CONCEPT_SIZE = 0.02
#: A misfit below this many standard deviations within a class is too small to matter.
_LEAST_MISFIT = 0.04
#: Bins miss what moved within them, which is up to this share of the whole move.
_WITHIN_BINS = 0.2
_BLIND = " Concept shift cannot be seen without enough incoming labels on the shared support."


@dataclass(frozen=True)
class LabelShift:
    """The case for label shift: the shares moved, and P(x given y) did not."""

    shares_p_value: float
    misfit_p_value: float
    fits: bool
    #: The share of the clearest move in the features that the new class shares account for. It is
    #: low where that move was barely seen, so that label shift fits for want of evidence.
    explained: float


def judge_label_shift(
    data: LabelledRows, posteriors: Floats, alpha: float, *, counts_labels: bool = False
) -> LabelShift:
    """Test that the class means on the reference, mixed by the shares, give the incoming means.

    The shares are counted, or fitted to match some scores. Under label shift they match all else.
    """
    data, rows = data.tested(data.is_comparable if counts_labels else data.is_incoming)
    shares = by_confusion(data, data.codes) if counts_labels else by_em(data, posteriors[rows])
    summaries = _summaries(data, posteriors[rows])
    means = data.class_means(summaries)
    incoming = data.mean(summaries, data.is_incoming)
    misfit, move = incoming - shares.values @ means, incoming - data.reference_shares @ means
    spread = _variance_of_misfit(data, shares, summaries, means)
    z_scores = standardised(misfit, spread)

    reference = summaries[data.is_reference]
    overall = reference.var(axis=0)
    if data.target.is_continuous:
        scale = overall
        least = max(_LEAST_MISFIT, _WITHIN_BINS * np.abs(standardised(move, overall)).max())
    else:
        scale = (reference - means[data.codes[data.is_reference]]).var(axis=0)
        least = _LEAST_MISFIT
    matters = np.abs(standardised(misfit, scale)) > least

    by_chance = overall * (1 / data.sizes[-1] + 1 / data.sizes[:-1].sum())
    clearest_move = np.max(standardised(move, np.maximum(spread, by_chance)) ** 2, initial=1e-12)
    return LabelShift(
        shares_p_value=shares.p_value,
        misfit_p_value=p_value_of_largest(z_scores, data.freedom),
        fits=p_value_of_largest(z_scores * matters, data.freedom) >= alpha,
        explained=float(max(1 - (z_scores**2).max() / clearest_move, 0)),
    )


def _variance_of_misfit(
    data: LabelledRows, shares: Shares, summaries: Floats, means: Floats
) -> Floats:
    """`means` holds each class's mean of each summary."""
    # The shares follow the scores, and so cancel the part of a summary's error that those share.
    unexplained = summaries - shares.scores @ (shares.gain.T @ means)
    from_rows = variance(data.influence(unexplained, shares.values), data.cluster_ids)
    # A change in the shares that the scores cannot see moves the summaries all the same.
    effects = means - data.class_means(shares.scores) @ shares.gain.T @ means
    from_unseen = shares.values**2 @ (effects - shares.values @ effects) ** 2
    # Keeps a summary that is constant within classes, or set in a few rows, from deciding.
    of_one_row = (np.ptp(summaries, axis=0) / data.sizes[-1]) ** 2
    return from_rows + from_unseen + of_one_row


def name_shift(
    shift_p_value: float, label: LabelShift, relation: Relation | None, alpha: float, target: Target
) -> tuple[Kind, str]:
    """The kind of shift and the evidence for it, in words that quote no values."""
    x_moved = shift_p_value < alpha
    shares_moved = label.shares_p_value < alpha
    blind = "" if relation else _BLIND
    shares = target.shares
    if relation and relation.untested_rows > relation.rows:
        blind = (
            f" Only {relation.rows:,} of {relation.rows + relation.untested_rows:,} labelled "
            "incoming rows lie on the shared support, so the data cannot tell whether the labels "
            "still follow the features as before."
        )
    least_size = _LEAST_CONCEPT_SIZE if x_moved or (shares_moved and label.fits) else 0.0
    if relation and relation.p_value < alpha and relation.size >= least_size:
        return "concept", (
            "The incoming labels follow the features in another way than the reference's do, "
            f"beyond what new {shares} explain ({p_value(relation.p_value)}). Learning the "
            f"new relation would remove {percent(relation.size)} of the incoming loss."
        )
    if not x_moved and not shares_moved:
        return "none", f"Neither the features nor the {shares} moved significantly.{blind}"
    if shares_moved and label.fits:
        found = (
            f"The {shares} moved ({p_value(label.shares_p_value)}), and weighting by them "
            "leaves no shift that matters in the features."
        )
        if relation and not blind and relation.tilt_p_value < alpha:
            return "label", f"{found} The incoming labels rule out covariate shift."
        return "label", (
            f"{found} The data cannot tell this from a covariate shift that has the same effect: "
            f"pass assume='covariate' if you know it to be one.{blind}"
        )
    found = (
        f"The features moved, and the {shares} did not."
        if label.fits
        else f"The features moved within {target.parts} ({p_value(label.misfit_p_value)}), which "
        f"new {shares} cannot explain."
    )
    if relation is None or blind:
        return "covariate", f"{found} A label shift on top of this would not show.{blind}"
    if relation.tilt_p_value < alpha:
        given = (
            "the target is higher or lower"
            if target.is_continuous
            else "the classes are mixed otherwise"
        )
        return "mixed", (
            f"{found} For the same features, {given} than before "
            f"({p_value(relation.tilt_p_value)}), as under new priors. Weights can correct the "
            "move in the features, which is a part of the whole."
        )
    return "covariate", f"{found} The incoming labels follow the features as before."


def _summaries(data: LabelledRows, posteriors: Floats) -> Floats:
    """Functions of x whose means would show a shift within classes."""
    ranks = data.features.ranks.T
    numeric = ranks[:, ~data.features.is_category]
    spread = np.where(numeric == NULL_RANK, 0, np.abs(numeric - 0.5))
    scores = [data.log_ratio, posteriors.max(axis=1), posteriors[:, 0], posteriors[:, -1]]
    return np.column_stack([ranks, spread, *map(mid_ranks, scores), data.log_ratio])
