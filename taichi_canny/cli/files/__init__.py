"""Readers and writers of the file formats that the command knows."""
