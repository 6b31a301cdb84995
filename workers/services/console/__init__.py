"""`skysieve console`: the review queue, the trends and the health of the pipeline, in a browser."""
