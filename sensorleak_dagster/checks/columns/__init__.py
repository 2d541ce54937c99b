"""Checks that look for the trace of a leak in each feature."""
