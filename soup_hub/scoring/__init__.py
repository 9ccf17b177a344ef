"""Forward passes and their cache, and how their results are judged, calibrated and reported."""
