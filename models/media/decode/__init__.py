"""Turns the bytes of an image or video into keyframes and sound."""
