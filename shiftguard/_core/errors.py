"""The two errors that callers handle. A bad batch raises neither: it gives a `block` verdict."""


class ShiftguardError(Exception):
    """Base of every error that shiftguard raises on purpose.

    >>> issubclass(InputError, ShiftguardError), issubclass(SourceError, ShiftguardError)
    (True, True)
    """


class InputError(ShiftguardError, ValueError):
    """The call is wrong, or a file is not a table. A retry would fail in the same way.

    >>> import shiftguard as sg
    >>> sg.Policy(max_auc=2)
    Traceback (most recent call last):
    shiftguard._core.errors.InputError: max_auc=2 must be a number from 0.5 to 1.
    """


class SourceError(ShiftguardError, OSError):
    """A table or an output location could not be reached. A retry may succeed.

    >>> import shiftguard as sg
    >>> try:
    ...     sg.compare("not-there-yet.csv", "batch.csv")
    ... except SourceError:
    ...     print("Try again later.")
    Try again later.
    """
