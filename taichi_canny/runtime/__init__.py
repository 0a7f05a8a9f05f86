"""Backends, launches, memory and receipts. Only this package may touch Taichi's private API."""
