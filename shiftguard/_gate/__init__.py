"""A gate: its log of events, the ledger that is made of that log, and the checks that add to it."""
