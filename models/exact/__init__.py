"""Exact rules: the words, patterns, domains and pictures that a policy lists. No model has a part in them."""
