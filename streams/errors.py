"""The errors that every package raises and the worker loop understands."""


class Unavailable(Exception):
    """A dependency is down or overloaded. The events are fine: wait, then try them again."""


class Misconfigured(Exception):
    """The operator has something to fix. The message says what, in one line."""


class DeviceLost(BaseException):
    """The GPU cannot be used again by this process, which must exit.

    It is no `Exception`, so that no handler blames it on an event. It is no `SystemExit` either, because that
    stops the event loop without running its clean-up, and the process then hangs.
    """
