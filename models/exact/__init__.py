"""The rules that need no judge: a policy's lists, and the thresholds of its image classifiers."""
