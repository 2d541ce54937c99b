"""Statistics on plain arrays: evidence, rounding, neighbours and chance matches."""
