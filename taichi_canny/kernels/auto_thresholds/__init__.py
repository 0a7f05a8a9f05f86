"""Histograms of levels and magnitudes, and the thresholds chosen from them."""
