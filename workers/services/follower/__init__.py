"""Turns another labeler's labels into precedents."""
