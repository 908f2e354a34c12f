"""Is there a shift, how large is it, and which columns carry it?"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr

from shiftguard._core.arrays import Floats
from shiftguard._core.results.features import ColumnChange, Shift
from shiftguard._shift.auc import auc_estimate, rank_z
from shiftguard._shift.classifier.design import Design
from shiftguard._shift.classifier.domain import Domain
from shiftguard._shift.classifier.term_model import TermModel
from shiftguard._shift.column_tests import ColumnTests, joint_p_value, p_from_log, run_column_tests
from shiftguard._shift.explaining.changes import Explanation, describe_column
from shiftguard._shift.explaining.misfit import misfits

#: Below this the column tests have settled it. Leaving a test out can only raise the p-value.
_SETTLED = 1e-8
#: A pair's feature echoes a shift in either column, by up to about this multiple of its evidence.
_ECHO = 1.5


def measure_shift(domain: Domain, faults: Mapping[str, Explanation]) -> Shift:
    """`faults` holds the columns that one mistake explains."""
    domain = domain.without_weights()
    design, table = domain.design, domain.design.table
    tests = run_column_tests(design)
    families = {name: family.log_p for name, family in tests.items()}
    p_value = joint_p_value({**families, "classifier": np.zeros(1)})
    if p_value > _SETTLED:
        p_value = joint_p_value({**families, "classifier": log_ndtr([-_forward_z(domain)])})
    columns = _changes(domain, tests, p_value, faults)
    return Shift(
        auc=auc_estimate(domain.scores, table.is_incoming, table.cluster_ids),
        p_value=p_value,
        importances={column.name: column.share for column in columns},
        columns=columns,
    )


def _forward_z(domain: Domain) -> float:
    """Test folds only with models trained on earlier ones.

    The cross-fitted scores will not do: their folds train on each other, which more than doubles
    the false alarms of a rank test.
    """
    table, folds = domain.design.table, domain.folds
    last, early = len(folds) - 1, len(folds) // 2
    stages = [(folds[last], domain.scores[folds[last]], last)]
    if early < last:
        rows = slice(folds[early].start, folds[last].start)
        scores = domain.score(domain.fit(list(range(early))), rows).astype(np.float64)
        stages.append((rows, scores, early * (last - early)))
    total = sum(
        np.sqrt(weight)
        * rank_z(
            scores, table.is_incoming[rows], table.cluster_ids[rows] if table.has_clusters else None
        )
        for rows, scores, weight in stages
    )
    return float(total / np.sqrt(sum(weight for _, _, weight in stages)))


def _changes(
    domain: Domain, tests: dict[str, ColumnTests], p_value: float, faults: Mapping[str, Explanation]
) -> tuple[ColumnChange, ...]:
    """A column's share is its own evidence of a change, in nats, beyond what chance gives.

    Correlated columns therefore neither hide nor steal each other's share. A pair earns only
    what neither of its columns explains alone.
    """
    design, count = domain.design, domain.design.column_count
    evidence = _evidence(tests, len(design.codes))
    alone = evidence[:count]
    between = np.zeros(count)
    partners = np.zeros(count, dtype=int)
    explanations = [faults.get(column.name) for column in design.table.columns]
    faulty = {j for j, found in enumerate(explanations) if found}
    for members, joint in _joint_evidence(domain, evidence).items():
        if faulty.intersection(members):
            # The fault broke the relation, and the partner is blameless.
            for column in faulty.intersection(members):
                alone[column] = max(alone[column], joint)
            continue
        excess = joint - _ECHO * alone[list(members)].max()
        for column, partner in (members, members[::-1]):
            if excess > between[column]:
                partners[column] = partner
            between[column] += max(excess, 0) * (0.5 if between[column] else 1)
    # Rounded, so that twin columns tie on every processor.
    total = (alone + between).astype(np.float32).astype(np.float64)
    earned = np.maximum(total - np.log(20 * count), 0)
    if not earned.any() and p_value < 0.05:
        earned = np.maximum(total - total.max() / 2, 0)
    shares = earned / earned.sum() if earned.any() else earned

    null_log_p = np.zeros(count)
    null_log_p[tests["nulls"].features] = tests["nulls"].log_p
    parts: dict[str, list[int]] = {}
    for j, part in enumerate(design.table.columns):
        parts.setdefault(part.name, []).append(j)
    residuals, swapped = misfits(design.table)
    changes = []
    for features in parts.values():
        j = max(features, key=lambda feature: total[feature])
        is_relation = between[j] > alone[j] and earned[j] > 0
        change = describe_column(
            design,
            j,
            share=min(float(shares[features].sum()), 1.0),
            p_value=p_from_log(np.log(len(features)) - total[j]),
            nulls_p_value=p_from_log(null_log_p[j]),
            residual=float(residuals[j]),
            swapped=float(swapped[j]),
            partner=int(partners[j]) if is_relation else None,
            explanation=explanations[j],
        )
        changes.append((-change.share, -total[j], change.name, change))
    return tuple(change for *_, change in sorted(changes))


def _evidence(tests: dict[str, ColumnTests], features: int) -> Floats:
    """Minus the log of each feature's smallest p-value, corrected for its number of tests."""
    best, families = np.zeros(features), np.zeros(features)
    for family in tests.values():
        counts = np.bincount(family.features, minlength=features)
        np.maximum.at(best, family.features, -family.log_p - np.log(counts[family.features]))
        families += counts > 0
    return np.maximum(best - np.log(np.maximum(families, 1)), 0)


def _joint_evidence(domain: Domain, evidence: Floats) -> dict[tuple[int, ...], float]:
    """For pairs that go together, and pairs that most folds' classifiers multiplied."""
    design = domain.design
    joint = {
        design.columns_of(feature): float(evidence[feature])
        for feature in range(design.column_count, len(design.codes))
    }
    held_out: dict[tuple[int, ...], list[float]] = {}
    for model, rows in zip(domain.models, domain.folds, strict=True):
        terms = model.terms if isinstance(model, TermModel) else ()
        for term in terms:
            if len(term) == 2 and max(term) < design.column_count:
                scores = domain.score(TermModel(terms=(term,)), rows)
                z = _correlation_z(design, scores, rows)
                held_out.setdefault(tuple(sorted(term)), []).append(z)
    for members, zs in held_out.items():
        z = max(sum(zs), 0) / np.sqrt(max(len(zs), len(domain.folds)))
        nats = z**2 / 2 / design.design_effects[list(members)].max() - np.log(design.column_count)
        joint[members] = max(joint.get(members, 0.0), float(nats))
    return joint


def _correlation_z(design: Design, scores: NDArray[np.float32], rows: slice) -> float:
    labels = design.table.is_incoming[rows]
    if len(scores) == 0 or (scale := scores.std() * labels.std()) == 0:
        return 0.0
    return float(scores @ (labels - labels.mean()) / scale / np.sqrt(len(scores)))
