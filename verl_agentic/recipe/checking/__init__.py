"""Checking a draft, and filling in the keys that follow from others."""
