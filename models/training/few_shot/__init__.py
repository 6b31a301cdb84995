"""Trains a trend head from a few examples."""
