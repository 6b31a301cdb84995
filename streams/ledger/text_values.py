"""The value under which a label is published if words earned it. See streams/labeler/values.py."""

TEXT_VALUES = {
    "sexual": "sexual-text",
    "graphic-media": "graphic-text",
    "porn": "porn-text",
    "sexual-figurative": "sexual-figurative-text",
}
