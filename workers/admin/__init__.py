"""Operators' actions on a running system: explain, forget, review, dead letters and status."""
