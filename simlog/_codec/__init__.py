"""Tiles, their codecs, and the compiled core."""
