"""A changed relation, which only incoming labels reveal and only new training mends.

The shops see the same prices and weather as before, but customers have come to mind the price
much more. The features alone pass. With labels the action is `update`.
"""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import mean_absolute_error

import shiftguard as sg

random = np.random.default_rng(0)
FEATURES = ["price", "temperature"]


def sales(rows: int, price_effect: float) -> pd.DataFrame:
    price, temperature = random.uniform(2, 5, rows), random.normal(20, 5, rows)
    sold = 40 + 2 * temperature + price_effect * (price - 3.5) + random.normal(0, 4, rows)
    return pd.DataFrame({"price": price, "temperature": temperature, "sold": sold})


reference, incoming, later = sales(3000, -4), sales(1000, -16), sales(1000, -16)
model = HistGradientBoostingRegressor(random_state=0).fit(reference[FEATURES], reference["sold"])

unlabelled = sg.compare(reference, incoming[FEATURES], target="sold")
labelled = sg.compare(reference, incoming, target="sold")
update = sg.update_model(model, incoming[FEATURES], incoming["sold"])

print("action without labels:", unlabelled.verdict.action)
print("action with labels:", labelled.verdict.action)
print("kind:", labelled.kind)
print(update.reason)
for name, each in (("frozen", model), ("updated", update.model)):
    error = mean_absolute_error(later["sold"], each.predict(later[FEATURES]))
    print(f"later error {name}: {error:.2f}")
