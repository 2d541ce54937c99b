"""Exact checks on the columns that the policy gives a role."""
