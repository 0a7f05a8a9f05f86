"""Canny's passes, and the two schedules that launch them."""
