"""The blob store and the database, which is SQLite on one machine and PostgreSQL in a cluster."""
