"""The mathematics of basins and ensemble curves."""
