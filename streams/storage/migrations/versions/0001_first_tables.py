"""The oldest schema that can be upgraded. A new database gets today's tables straight from schema.py."""

revision = "0001"
down_revision = None
