"""Logits, their cache, metrics and intervals."""
