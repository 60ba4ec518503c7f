"""Guards, which see a call before it runs, and rewards for keeping to rules."""
