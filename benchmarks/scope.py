"""What a run includes. The command line sets it once, before any section starts."""

from dataclasses import dataclass


@dataclass
class Scope:
    held_out: bool = True
    peers: bool = True
    #: Another seed draws other cases from the same tables.
    seed: int = 0


SCOPE = Scope()
