"""Step 3: which samples are copies of one another. `search` asks the others."""
