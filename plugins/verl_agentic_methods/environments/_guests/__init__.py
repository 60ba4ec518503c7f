"""Code that runs in an episode's own process. That may be another Python's, so none of it imports verl_agentic."""
