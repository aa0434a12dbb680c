"""Stands in for the part of OpenEvolve that evaluators import."""
