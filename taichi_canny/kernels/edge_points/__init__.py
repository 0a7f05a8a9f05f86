"""An index of the edge pixels, and the sub-pixel point of each."""
