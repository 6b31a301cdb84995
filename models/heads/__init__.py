"""The small trained classifiers: the risk filter, the text heads and their adapters."""
