import os

os.environ.update(
    GX_ANALYTICS_ENABLED="false",
    DO_NOT_TRACK="1",
    SCARF_ANALYTICS="false",
    AIRFLOW__USAGE_DATA_COLLECTION__ENABLED="False",
)

from hypothesis import Phase, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=20,
    database=None,
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile("seeded")

pytest_plugins = ["tests.services"]
