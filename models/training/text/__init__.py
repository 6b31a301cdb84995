"""Rebuilds the shipped weights: `python -m models.training.text DATA`."""
