"""Using finished models: evaluation and prediction."""
