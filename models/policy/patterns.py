"""Regular expressions, matched by RE2, which takes linear time whatever the pattern."""

from collections.abc import Sequence

import re2

MAX_MEMORY = 64 << 20


class PatternSet:
    """Finds in one pass which of many patterns match, ignoring case. A mistake raises `ValueError`."""

    def __init__(self, patterns: Sequence[str]) -> None:
        options = re2.Options()
        options.case_sensitive, options.log_errors, options.max_mem = False, False, MAX_MEMORY
        self._set = re2.Set.SearchSet(options)
        for pattern in patterns:
            try:
                matches_anything = re2.compile(pattern, options).search("")
            except re2.error as error:
                reason = error.args[0].decode(errors="replace")
                raise ValueError(
                    f"'{pattern}' is not an RE2 pattern, which has no look-around or back-reference: {reason}"
                ) from None
            if matches_anything:
                raise ValueError(f"'{pattern}' matches even an empty text")
            if "\b" in pattern:
                raise ValueError(rf"{pattern!r} has a backspace; for \b, put the pattern in single quotes")
            self._set.Add(pattern)
        try:
            self._set.Compile()
        except re2.error:
            raise ValueError(
                f"together they need over {MAX_MEMORY >> 20} MB; use `words` for lists"
            ) from None

    def find(self, text: str) -> list[int]:
        """The positions of the patterns that match."""
        return sorted(self._set.Match(text.encode(errors="replace")) or ())
