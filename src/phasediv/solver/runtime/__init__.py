"""Plans, batches, and the pool of idle plans."""
