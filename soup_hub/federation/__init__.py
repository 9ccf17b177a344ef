"""One model from several sites, which exchange weights and totals, and no images."""
