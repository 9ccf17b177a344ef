"""Soup methods, and the one table that lists them."""
