"""One package per command, and the data loading and loss comparison that they share."""
