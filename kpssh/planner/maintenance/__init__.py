"""Decides which hosts take their turn for maintenance."""
