"""The domain classifier: its features, its terms and its cross-fitting."""
