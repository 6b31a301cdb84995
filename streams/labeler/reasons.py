"""The reasons for which users report, by their short names."""

import re

# From the lexicons com.atproto.moderation.defs and tools.ozone.report.defs, by the start of their names.
_KNOWN = {
    "": "appeal other spam violation misleading sexual rude",
    "violence-": "animal threats graphic-content glorification extremist-content trafficking other",
    "sexual-": "abuse-content ncii deepfake animal unlabeled other",
    "child-safety-": "csam groom privacy harassment other",
    "harassment-": "troll targeted hate-speech doxxing other",
    "misleading-": "bot impersonation spam scam elections other",
    "rule-": "site-security prohibited-sales ban-evasion other",
    "self-harm-": "content ed stunts substances other",
}
REASONS = {prefix + name for prefix, names in _KNOWN.items() for name in names.split()}
APPEAL_REASON = "appeal"

_REASON_TYPE = re.compile(r"(?:com\.atproto\.moderation|tools\.ozone\.report)\.defs#reason(\w+)")


def short_name(reason_type: str) -> str:
    """A reporter may send any text as the type. It is counted for good, so an unknown one becomes `other`."""
    match = _REASON_TYPE.fullmatch(reason_type)
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "-", match[1]).lower() if match else ""
    return name if name in REASONS else "other"
