"""Test-time reinforcement learning on open problems. The modules at this level are the commands."""
