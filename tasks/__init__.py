"""Ready task files, usable by name."""
