"""Limits on what is read from one file. Those on file size and count are in `streams.events`."""

MAX_DURATION_S = 15 * 60  # Bluesky allows 10 minutes.
MAX_IMAGE_PIXELS = 210_000_000  # The largest phone cameras give 200 million.
MAX_VIDEO_PIXELS = 8192 * 4352
MAX_TRACKS = 8  # Of each kind.
MAX_ANIMATION_FRAMES = 5000  # Of a GIF or other animated image.
MAX_FRAMES = 1000  # Keyframes of one video.
MAX_LINES = 4000  # Lines of on-screen text in one video.
MAX_DECODE_S = 600
MAX_DECODE_MEMORY = 4 * 1024**3
MAX_SUBTITLE_BYTES = 50_000  # Of one file or track.
