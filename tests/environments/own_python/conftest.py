"""Tests against packages that need a Python of their own. `make test-environments` makes those."""

import os

collect_ignore_glob = [] if os.environ.get("ENVIRONMENTS") else ["*"]
