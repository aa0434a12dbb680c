"""The model in this process, and the GRPO update of its adapter."""
