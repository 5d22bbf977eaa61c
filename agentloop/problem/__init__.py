"""From a task file to a checked, scaled, symbolic problem."""
