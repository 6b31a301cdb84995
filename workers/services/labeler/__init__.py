"""The labeler service: it carries labels to Bluesky, on its own or through Ozone."""
