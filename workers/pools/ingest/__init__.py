"""The ingest pool, which puts the posts of files and live sources on the bus."""
