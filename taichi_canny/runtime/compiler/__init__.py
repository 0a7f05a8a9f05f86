"""Taichi as a compiler and as a runtime. Only this package touches its private API, which is why it is pinned.

Importing these modules does not import Taichi, apart from `records`.
"""
