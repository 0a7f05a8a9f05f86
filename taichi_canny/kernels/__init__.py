"""Device code: one source for every backend, using 32-bit types only.

Importing a module of this package imports Taichi, so stages do it while planning, once a runtime is live.
`from __future__ import annotations` must stay out: Taichi reads the annotations.
Join conditions with `and` and `or`: `&` and `|` on them give invalid SPIR-V.
"""
