"""Small batches with known faults, and the GX objects that validate them."""

import great_expectations as gx
import numpy as np
import pandas as pd

import shiftguard.gx as sgx


def customers(seed, rows=600, churn=0.3, new_plans=0):
    """`new_plans` rows have a plan that no other batch has."""
    random = np.random.default_rng(seed)
    left = random.random(rows) < churn
    plan = random.choice(["basic", "plus"], rows).astype(object)
    plan[random.choice(rows, new_plans, replace=False)] = "trial"
    return pd.DataFrame(
        {
            "id": np.arange(rows) + 10_000 * seed,
            "calls": random.normal(2 * left, 1).round(3),
            "paperless": random.random(rows) < 0.5,
            "plan": plan,
            "left": left.astype(int),
        }
    )


def all_four(reference, **options):
    options = {"reference": reference, "target": "left", "key": "id", **options}
    return [
        sgx.ExpectBatchToMatchReference(**options),
        sgx.ExpectBatchToBeSupportedByReference(**options),
        sgx.ExpectLabelPriorsToMatchReference(**options),
        sgx.ExpectBatchToPassShiftPolicy(**options),
    ]


def frames(context):
    source = context.data_sources.add_or_update_pandas("frames")
    return source.add_dataframe_asset("batch").add_batch_definition_whole_dataframe("whole")


def validate(context, frame, expectations, **options):
    batch = frames(context).get_batch({"dataframe": frame})
    if isinstance(expectations, list):
        return batch.validate(gx.ExpectationSuite("suite", expectations), **options).results
    return batch.validate(expectations, **options)


def add_checkpoint(context, expectations, data=None, name="gate", **options):
    suite = context.suites.add(gx.ExpectationSuite(name, expectations))
    definition = gx.ValidationDefinition(name=name, data=data or frames(context), suite=suite)
    context.validation_definitions.add(definition)
    checkpoint = gx.Checkpoint(name=name, validation_definitions=[definition], **options)
    return context.checkpoints.add(checkpoint)


def causes(result):
    return " ".join(reason["message"] for reason in result.result["details"]["failures"])
