"""Reads the settings of a stored run, whichever release stored them."""

import msgspec

from upslope.buffers.database import Database
from upslope.envs.errors import UserError
from upslope.rl.config import Config, Settings, as_config


def read(db: Database) -> Config:
    """Settings that a release did not have yet get their defaults."""
    stored = db.fact("config", Settings)
    try:
        return as_config(stored if "prompt" in stored else _from_format_3(stored))
    except UserError as error:
        raise msgspec.DecodeError(str(error)) from None


def _from_format_3(stored: Settings) -> Settings:
    """Up to format 3, other settings implied the generator, the prompt and the refiner. Format 4 names them."""
    named: Settings = {"refiner": "tuner" if stored.get("tune") else "none"}
    if stored.get("endpoint") and stored.get("generator") != "random":
        named["generator"] = "endpoint"
    if stored.get("strategy"):  # Ideation had a step of its own, which took no notice of the last three.
        named |= {"prompt": "ideation", "samples": 1, "ahead": False, "refiner": "none"}
    return stored | named
