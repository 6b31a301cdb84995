"""The HTTP API for platforms: uploads, and verdicts in one call. docs/uploads.md describes it."""
