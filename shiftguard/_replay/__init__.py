"""Compare each period of a history with one reference, and learn what is ordinary."""

from shiftguard._replay.result import Replay, replay

__all__ = ["Replay", "replay"]
