"""The secure sum: field, fixed-point encoding, shards and the protocol. No I/O."""
