"""From YAML with positions to typed, frozen tests."""
