"""The keys of the built-in kinds: one set of types for validation, the schema and the children."""
