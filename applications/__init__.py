"""The experiments of the papers and the `keras-wiener` command."""
