"""A test's own process: what it is told, its entry point, and what a kind is given there."""
