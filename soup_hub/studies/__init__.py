"""The papers' experiments: studies, basins and ensemble curves, each with its report."""
