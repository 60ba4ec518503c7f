"""Tasks that are solved by retrieval, each with its tools and its reward."""
