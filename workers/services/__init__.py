"""Long-running services beside the pools: the console, the labeler, the API and the label follower."""
