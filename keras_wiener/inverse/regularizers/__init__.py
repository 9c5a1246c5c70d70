"""Regularizers R(x): hand-crafted variations and learned critics."""
