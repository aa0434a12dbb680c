"""The dictionary that stimuli are drawn from."""

import re
from pathlib import Path

from upslope.envs import files
from upslope.envs.errors import UserError

MAX_WORDS, MAX_CHARS = 1_000_000, 100


def dictionary(path: str | None, needed: int) -> list[str]:
    """The user's words or phrases, or else BIP 39's 2,048 common English words, less the stop words."""
    if path is None:
        from mnemonic import Mnemonic
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        return [word for word in Mnemonic("english").wordlist if word not in ENGLISH_STOP_WORDS]
    text = "\n".join(line for line in files.read(Path(path)).splitlines() if not line.lstrip().startswith("#"))
    entries = re.split(r"[\n,;\t]" if re.search(r"[\n,;\t]", text.strip()) else r"\s", text)
    words = sorted({" ".join(entry.strip().strip("\"'[]").lower().split()) for entry in entries} - {""})
    if not needed <= len(words) <= MAX_WORDS:
        raise UserError(f"{path} has {len(words):,} different words, and from {needed} to {MAX_WORDS:,} are needed.")
    if len(longest := max(words, key=len)) > MAX_CHARS:
        raise UserError(
            f"{path} has an entry of over {MAX_CHARS} characters: '{longest[:40]}...'. Put one on each line."
        )
    return words
