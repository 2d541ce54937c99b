"""Files, frames and engines as tables."""
