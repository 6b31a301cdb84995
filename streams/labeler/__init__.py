"""The labeler's stored state: signing keys, the outbox, the label log, the breaker and reports."""
