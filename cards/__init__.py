"""Jinja templates for model cards and reports."""
