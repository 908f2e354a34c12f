"""Any estimator of the user's: the columns that it gets, a weighted fit, and its losses."""
