"""The statistics that involve labels: priors, the kind of shift, and its cost to the model."""
