"""The actors of a run. They share a journal, and never call each other."""
