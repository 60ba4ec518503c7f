"""Methods that imitate chosen episodes: their own successes, repairs of their failures, or an expert."""
