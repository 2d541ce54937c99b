"""Checks that fit models, or examine fitted ones."""
