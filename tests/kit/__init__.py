"""What tests in several folders share. A folder's own helpers are in its `helpers.py`."""
