"""Finds the speech in sound, and transcribes it with Whisper."""
