"""Output directories: file ownership, locks and table formats."""
