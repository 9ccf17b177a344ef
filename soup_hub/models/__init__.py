"""Building, exporting and averaging timm models."""
