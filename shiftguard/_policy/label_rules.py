"""Rules on what the labels show: a new relation, new class shares, and the cost to the model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from shiftguard._core.phrases import number, numbers, p_value, percent, quoted
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.labels import METRICS, Concept, Performance, Priors
from shiftguard._core.results.verdict import Action, Reason

_UPDATE = "Update the model on the incoming labels: weights cannot mend this."
LABEL_NEXT_STEPS = {
    "predictions_moved": (
        "Check the step that scores the rows: the model's version, the order of its classes, and "
        "how its outputs are joined to the rows."
    ),
    "concept_shift": _UPDATE,
    "relation_loss": _UPDATE,
    "worse_model": (
        "Weights cannot mend this. Update the model on labelled rows of this batch: those that it "
        "has, or else a random sample of a few hundred, labelled for the purpose."
    ),
}


class Limits(Protocol):
    """The limits of a policy that these rules read."""

    @property
    def alpha(self) -> float: ...
    @property
    def max_prior_change(self) -> float: ...
    @property
    def max_concept_size(self) -> float: ...
    @property
    def max_expected_loss(self) -> float | None: ...


def reweight_next_step(findings: Findings) -> str:
    """What to do about a real shift. It promises a correction only where one is advised."""
    strength = findings.weights and findings.weights.training_strength
    if strength is None:  # A report from before there were training weights.
        return "Train on the reference with `sample_weight`."
    if strength == 0:
        return (
            "Train as usual: no weights are expected to help, so `training_weight` changes "
            "nothing. To evaluate a model for this batch, weight the reference by `sample_weight`."
        )
    return "Train on the reference with `training_weight`."


def label_reasons(policy: Limits, findings: Findings) -> Iterator[Reason]:
    """Every reason that the labels give. One whose action is `pass` overrides the shift's size."""
    priors, weights = findings.priors, findings.weights
    by_label = weights is not None and weights.basis == "label"
    priors_moved = by_label and priors is not None and priors.p_value < policy.alpha
    is_shifted = priors_moved or (
        findings.shift is not None and findings.shift.p_value < policy.alpha
    )
    yield from _concept_shift(policy, findings)
    if findings.performance is not None:
        reason = _judge_model(policy, findings, findings.performance, is_shifted=is_shifted)
        if reason is not None:
            yield reason
            if reason.action == Action.PASS:
                return
    if priors is not None and priors_moved:
        yield from _prior_change(policy, findings, priors)


def _judge_model(
    policy: Limits, findings: Findings, performance: Performance, *, is_shifted: bool
) -> Reason | None:
    is_set = policy.max_expected_loss is not None
    limit = policy.max_expected_loss if is_set else performance.ordinary_loss
    if limit is None:
        return None
    expected, observed = performance.expected.value, performance.observed
    weights_are_useless = findings.weights is not None and findings.weights.helps_model is False
    weights_may_help = is_shifted and not weights_are_useless
    bound = f"{'the limit is' if is_set else 'what is ordinary is'} a loss of {number(limit)}"

    is_clear = performance.observed_p_value < policy.alpha
    if observed is not None and is_clear and (loss := performance.worsening(observed)) > limit:
        message = f"{_metric(performance)} went {_course(performance, observed)}; {bound}."
        if _blames_relation(performance, observed, findings.concept):
            message += " The shift in the features and in the target explains less than half."
            return Reason("relation_loss", message, loss, limit, Action.UPDATE)
        if weights_may_help:
            return Reason("observed_loss", message, loss, limit, Action.REWEIGHT)
        return Reason("worse_model", message, loss, limit, Action.UPDATE)

    # The batch's own labels overrule what was expected of it.
    is_refuted = (
        observed is not None
        and performance.observed_speaks_for_batch
        and performance.worsening(observed) <= limit
    )
    value, went = (
        (observed, "went")
        if is_refuted and observed is not None
        else (expected, "is expected to go")
    )
    loss = performance.worsening(value)
    message = f"{_metric(performance)} {went} {_course(performance, value)}; {bound}."
    if loss > limit and (performance.expected_p_value < policy.alpha or (is_set and is_shifted)):
        if weights_may_help:
            return Reason("expected_loss", message, loss, limit, Action.REWEIGHT)
        return Reason("worse_model", message, loss, limit, Action.UPDATE)
    if is_shifted and is_set:
        return Reason("harmless_shift", f"The data shifted. {message}", loss, limit, Action.PASS)
    if is_shifted and weights_are_useless:
        message = f"The data shifted, but no weighting helps your model, and it holds up. {message}"
        return Reason("model_holds_up", message, loss, limit, Action.PASS)
    return None


def _blames_relation(performance: Performance, observed: float, concept: Concept | None) -> bool:
    """Whether most of the loss is owed to a changed P(y given x), which no weight corrects."""
    # These are split as an error rate, which may hold while they fall.
    if concept is not None and METRICS[performance.metric].is_mean:
        change = concept.loss_change
        return concept.speaks_for_batch and change["relation"] > abs(sum(change.values())) / 2
    expected = performance.expected
    is_foreseen = expected.low <= observed <= expected.high
    explained = performance.worsening(expected.value)
    return not is_foreseen and explained < performance.worsening(observed) / 2


def _metric(performance: Performance) -> str:
    model = "Your model's" if performance.model == "user" else "A stand-in model's"
    return f"{model} {METRICS[performance.metric].title}"


def _course(performance: Performance, value: float) -> str:
    return "from {} to {}".format(*numbers(performance.reference, value))


def _concept_shift(policy: Limits, findings: Findings) -> Iterator[Reason]:
    concept, limit = findings.concept, policy.max_concept_size
    if concept is not None and concept.p_value < policy.alpha and concept.size > limit:
        message = (
            f"The relation between the features and the target changed "
            f"({p_value(concept.p_value)}). It accounts for {percent(concept.size)} of the loss on "
            f"the incoming labels; the limit is {percent(limit)}."
        )
        yield Reason("concept_shift", message, concept.size, limit, Action.UPDATE)


def _prior_change(policy: Limits, findings: Findings, priors: Priors) -> Iterator[Reason]:
    if priors.largest_change > policy.max_prior_change:
        before = priors.reference
        label = max(
            priors.incoming, key=lambda y: _move(before.get(y, 0), priors.incoming[y].value)
        )
        moved = (
            "The target moved: the range"
            if findings._classes_are_ranges
            else "Class shares changed:"
        )
        message = (
            f"{moved} {quoted(label)} went from {percent(before.get(label, 0))} to "
            f"{percent(priors.incoming[label].value)}; the limit is a change of "
            f"{percent(policy.max_prior_change)}."
        )
        change = priors.largest_change
        yield Reason("prior_change", message, change, policy.max_prior_change, Action.REWEIGHT)


def _move(before: float, after: float) -> tuple[float, bool]:
    """Orders changes by size. Of two that mirror each other, the rise reads better."""
    return round(abs(after - before), 9), after > before
