"""A module for each public operation: its function, its checks, and the planner that lists its launches."""
