"""Run directories: resuming, publishing and loading stored models."""
