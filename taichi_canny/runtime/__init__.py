"""Backends, their memory and their launches. Code outside this package sees them through `device.Device`."""
