"""A module for each kind of picture. Each has `pages(file)`, which returns a decoder for every page."""
