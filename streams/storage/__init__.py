"""The database: SQLite on one machine and PostgreSQL in a cluster, on one code path."""
