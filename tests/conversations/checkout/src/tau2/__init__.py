raise RuntimeError("the real one loads LiteLLM, which goes online")
