"""Which tests run, in what order, and on which shard."""
