"""Checks that compare held-out rows with train rows."""
