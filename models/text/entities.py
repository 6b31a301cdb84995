"""HTML's character references, such as `&amp;`."""

import html
import re

_LONG_NUMBER = re.compile(r"&#0*([0-9]{1,8})[0-9]*")  # Eight digits are already more than any character has.


def unescape(text: str) -> str:
    """Like `html.unescape`, which raises an error on a number of thousands of digits."""
    return html.unescape(_LONG_NUMBER.sub(r"&#\1", text))
