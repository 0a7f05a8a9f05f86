"""Taichi as a compiler and as a runtime. Only this package touches Taichi's private API."""
