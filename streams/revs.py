"""Revs for the posts of files and uploads, and for `forget`, which have no repository to give them one."""

import itertools
import time

from streams.atproto.syntax import tid

_TID_LENGTH = 13
_count = itertools.count()  # Orders the revs of one tick of the clock.


def local_rev(after: str = "") -> str:
    """A rev that sorts by time among the network's, and above `after` even if the clock was set back."""
    successor = f"{after[:_TID_LENGTH]:2<{_TID_LENGTH}}{int(after[_TID_LENGTH:] or 0) + 1:012}"
    return max(f"{tid(time.time())}{next(_count):012}", successor)


def is_local(rev: str) -> bool:
    return len(rev) == _TID_LENGTH + 12
