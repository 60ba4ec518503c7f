"""Images: reading them, the tokens that stand for them, and the vision tower that fills those in."""
