"""The search object: its catalogue, fingerprint, distance and cost."""
