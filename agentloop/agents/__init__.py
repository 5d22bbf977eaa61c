"""The actors of a search."""
