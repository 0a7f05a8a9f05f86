"""The converting command: from its arguments to a result for each input file."""
