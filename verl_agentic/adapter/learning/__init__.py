"""The training side of a step: batches for verl's engines, and what runs inside them."""
