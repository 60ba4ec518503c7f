"""What several families of plugins need. It is private: other packages use `verl_agentic` alone."""
