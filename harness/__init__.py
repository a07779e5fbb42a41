"""Model tests from one matrix file, as a pytest plugin."""
