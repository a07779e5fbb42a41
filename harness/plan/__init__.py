"""Which tests run, and where: pure functions."""
