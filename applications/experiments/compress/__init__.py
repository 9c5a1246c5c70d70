"""Autoencoder compression."""
