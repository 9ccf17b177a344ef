"""Cross-validation: a run and a soup for each fold, their pooled figures, and one final model."""
