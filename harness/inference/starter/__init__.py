"""The work of `harness init`, done in a child process: finding models and data, and drafting tests."""
