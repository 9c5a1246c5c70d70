"""Scores of candidate images against references."""
