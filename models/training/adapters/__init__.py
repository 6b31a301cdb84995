"""Trains adapters for the heads on an operator's rows, and tests each one on held-out rows."""
