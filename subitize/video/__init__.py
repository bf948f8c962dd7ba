"""Frames of clips, and the objects that cross a line in them."""
