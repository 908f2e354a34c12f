"""Rules on what the labels show: a new relation, new class shares, and the cost to the model.

A finding counts if it is both significant and larger than its limit. What weights can mend is a
`reweight`, and what they cannot is an `update`.
"""

from __future__ import annotations

from collections.abc import Iterator

from shiftguard._compare.policy.limits import Limits
from shiftguard._core.phrases import number, numbers, p_value, percent, quoted
from shiftguard._core.results.findings import Findings
from shiftguard._core.results.labels import METRICS, Concept, Performance, Priors
from shiftguard._core.results.verdict import Action, Reason

#: With more of the batch unsupported, an expected metric is too much of a guess to pass on.
_FEW_UNSUPPORTED = 0.05
_UPDATE = "Update the model on the incoming labels: weights cannot mend this."
LABEL_NEXT_STEPS = {
    "predictions_moved": (
        "Check the step that scores the rows: the model's version, the order of its classes, and "
        "how its outputs are joined to the rows."
    ),
    "concept_shift": _UPDATE,
    "relation_loss": _UPDATE,
    "lasting_loss": (
        "Retrain or update the model on the labelled rows of these periods. `compare_models` says "
        "whether the new one is better."
    ),
    "worse_model": (
        "Weights cannot mend this. Update the model on labelled rows of this batch: those that it "
        "has, or else a random sample of a few hundred, labelled for the purpose."
    ),
}


def reweight_next_step(findings: Findings) -> str:
    """What to do about a real shift. It promises a correction only where one is advised."""
    if findings.weights and findings.weights.training_strength:
        return "Train on the reference with `training_weight`."
    return (
        "Weight the reference by `sample_weight` to test how a model will do on this batch. No "
        "weights are expected to improve training, so `training_weight` changes nothing."
    )


def label_reasons(policy: Limits, findings: Findings) -> Iterator[Reason]:
    """Every reason that the labels give. One whose action is `pass` overrides the shift's size."""
    priors, weights, performance = findings.priors, findings.weights, findings.performance
    by_label = weights is not None and weights.basis == "label"
    priors_moved = by_label and priors is not None and priors.p_value < policy.alpha
    x_moved = findings.shift is not None and findings.shift.p_value < policy.alpha
    yield from _concept_shift(policy, findings)
    if performance is not None:
        yield from _lasting_loss(policy, performance)
        reason = _judge_model(policy, findings, performance, is_shifted=priors_moved or x_moved)
        if reason is not None:
            yield reason
            if reason.action == Action.PASS:
                return
    if priors is not None and priors_moved:
        yield from _prior_change(policy, findings, priors)


def _lasting_loss(policy: Limits, performance: Performance) -> Iterator[Reason]:
    """What one period may ordinarily lose is no limit here: the test has allowed for that."""
    pooled, limit = performance.pooled, policy.max_expected_loss
    if pooled is None or pooled.p_value >= policy.alpha:
        return
    facts = METRICS[performance.metric]
    limit = facts.least_loss(pooled.before) if limit is None else limit
    loss = abs(pooled.observed - pooled.before)
    if loss > limit:
        before, after = numbers(pooled.before, pooled.observed)
        message = (
            f"Your model's {facts.title} was {after} over the {pooled.periods} periods from "
            f"{pooled.since} to this one ({pooled.labelled_rows:,} labelled rows), against "
            f"{before} before them ({p_value(pooled.p_value)})."
        )
        yield Reason("lasting_loss", message, loss, limit, Action.UPDATE)


def _judge_model(
    policy: Limits, findings: Findings, performance: Performance, *, is_shifted: bool
) -> Reason | None:
    facts, expected = METRICS[performance.metric], performance.expected
    limit, bound = policy.max_expected_loss, "the limit is a worsening of"
    is_set = limit is not None
    if limit is None:
        limit = max(performance.ordinary_loss, facts.least_loss(performance.reference))
        bound = "it may ordinarily worsen by"
    weights_are_useless = findings.weights is not None and findings.weights.helps_model is False

    # The batch's own labels overrule what was expected, if they show a clear loss or refute one.
    value, is_observed = performance.observed, performance.observed_speaks_for_batch
    if value is not None and performance.worsening(value) > limit:
        is_observed = performance.observed_p_value < policy.alpha
    if value is None or not is_observed:
        value, is_observed = expected.value, False
    loss = performance.worsening(value)
    (before, after) = numbers(performance.reference, value)
    model = "Your model's" if performance.model == "user" else "A stand-in model's"
    went = "went" if is_observed else "is expected to go"
    course = f"{model} {facts.title} {went} from {before} to {after}; {bound} {number(limit)}."

    def reason(code: str, action: Action, lead: str = "", end: str = "") -> Reason:
        return Reason(code, f"{lead}{course}{end}", loss, limit, action)

    is_expected = performance.expected_p_value < policy.alpha or (is_set and is_shifted)
    if loss > limit and (is_observed or is_expected):
        if is_observed and _blames_relation(performance, value, findings.concept):
            end = " The shift in the features and in the target explains less than half."
            return reason("relation_loss", Action.UPDATE, end=end)
        if weights_are_useless or not is_shifted:
            return reason("worse_model", Action.UPDATE)
        if is_observed:
            return reason("observed_loss", Action.REWEIGHT)
        return reason("expected_loss", Action.REWEIGHT)
    if is_shifted and is_set:
        return reason("harmless_shift", Action.PASS, "The data shifted. ")
    if not (is_shifted and weights_are_useless):
        return None
    worst = max(expected.low, expected.high, key=performance.worsening)
    if not is_observed and performance.worsening(worst) > limit:
        lead = "The batch has shifted, and the data cannot tell what that costs the model. "
        end = (
            f" It could be as bad as {number(worst)}: a few hundred labelled rows would settle it."
        )
        unsupported = findings.support.unsupported_fraction.value if findings.support else 0.0
        may_pass = loss <= limit and unsupported <= _FEW_UNSUPPORTED
        return reason("cannot_tell", Action.PASS if may_pass else Action.REWEIGHT, lead, end)
    lead = "The data shifted, but no weighting helps your model, and it holds up. "
    return reason("model_holds_up", Action.PASS, lead)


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
    if priors.identifiable and priors.largest_change > policy.max_prior_change:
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
