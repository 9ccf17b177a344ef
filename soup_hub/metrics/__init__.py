"""Figures and their intervals, from arrays. The tasks choose among them."""
