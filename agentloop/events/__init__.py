"""Typed events, the bus and the log."""
