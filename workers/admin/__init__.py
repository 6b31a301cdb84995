"""What operators see of a running system and do to it. The commands and the console share this code."""
