"""What every process needs: the worker loop, shutdown, HTTP, logs and monitoring."""
