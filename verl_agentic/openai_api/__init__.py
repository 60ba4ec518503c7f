"""A client for OpenAI-compatible servers, which evaluation and side models share."""
