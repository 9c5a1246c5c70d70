"""Translation-invariant search and classification."""
