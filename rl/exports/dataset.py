"""Every attempt of a run, as a Parquet file that `datasets.load_dataset(FOLDER)` reads."""

from itertools import islice
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from upslope.rl.runs.queries import Queries, Record
from upslope.rl.runs.run import Run

ROWS = 5000
TYPES = dict.fromkeys(["id", "step", "parent", "twin", "tokens"], pa.int64())
TYPES |= dict.fromkeys(["score", "reward", "advantage", "seconds"], pa.float64())


def write(run: Run, folder: Path) -> None:
    schema, records = (
        pa.schema([(name, TYPES.get(name, pa.string())) for name in Record._fields]),
        Queries(run).attempts(),
    )
    with parquet.ParquetWriter(folder / "train.parquet", schema, compression="zstd") as writer:
        while rows := list(islice(records, ROWS)):
            writer.write_table(pa.table(list(map(list, zip(*rows, strict=True))), schema=schema))
