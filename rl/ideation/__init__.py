"""MetaMuse (arXiv 2510.03851): many different first programs, each developed from a few unrelated words."""
