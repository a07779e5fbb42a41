"""One file a kind, and the child's entry point."""
