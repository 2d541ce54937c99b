"""Findings as text, Markdown, pictures and HTML."""
