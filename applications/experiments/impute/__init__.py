"""Imputation of undersampled images."""
