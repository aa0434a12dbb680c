"""Tasks, and the sandbox that judges programs against them."""
