"""Fine-tuning with cyclical rates, and the snapshots that it leaves."""
