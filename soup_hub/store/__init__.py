"""Records, and the folders, repos and checkpoints that hold models."""
