"""What every kernel builds on: reading and writing memory, sharing out work, and big integers."""
