"""Long-running services beside the pools: the console, the labeler, uploads and the label follower."""
