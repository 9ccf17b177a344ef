"""The folds of a cross-validation, their pooled figures, and one model from all patients."""
