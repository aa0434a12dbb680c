"""The search step, prompts, edits, rewards, generators and the trainer."""
