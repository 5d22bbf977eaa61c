"""The rule-based designer, which needs no key."""
