"""The parts of a `quant`, `quant2` or `nlp` test: predictions, their differences, and the gates."""
