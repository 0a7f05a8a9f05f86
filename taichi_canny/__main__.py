"""`python -m taichi_canny` is the `taichi-canny` command."""

import sys

from taichi_canny.cli import main

if __name__ == "__main__":
    sys.exit(main())
