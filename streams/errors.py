"""The two errors that every package raises and the worker loop understands."""


class Unavailable(Exception):
    """A dependency is away or overloaded. The events are fine: wait, then try them again."""


class Misconfigured(Exception):
    """The operator has something to mend. The message says what, in one line."""
