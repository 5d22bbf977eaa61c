"""Designers behind one small interface."""
