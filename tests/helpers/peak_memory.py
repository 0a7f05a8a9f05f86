"""Measuring the host memory that a call takes."""

import tracemalloc


def traced(call):
    """Its result, and the most host memory that it held."""
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
