"""The experiments of `reconstruct`."""
