"""Tells people and programs what jobs need and how they end."""
