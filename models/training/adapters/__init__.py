"""Teaches the heads from an operator's rows, and tries each lesson on rows that were set aside."""
