"""Cards, reports and figures, drawn from result records."""
