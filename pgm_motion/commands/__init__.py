"""What every command shares: options, outputs and batches."""
