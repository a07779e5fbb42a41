"""What the kinds that test a single graph need: tensors, back ends, structure and drawing."""
