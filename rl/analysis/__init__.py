"""Comparing searches: what one run measured, how sure a difference is, and the commands that compare many."""
