"""Every attempt of a run, as a Parquet file that `datasets.load_dataset(FOLDER)` reads."""

from itertools import batched
from pathlib import Path

import msgspec
import pyarrow as pa
from pyarrow import parquet

from upslope.rl.runs.queries import Queries
from upslope.rl.runs.run import Run

ROWS = 5000
WHOLE, REAL, TEXT = pa.int64(), pa.float64(), pa.string()
COLUMNS = {"id": WHOLE, "step": WHOLE, "task": TEXT, "origin": TEXT, "parent": WHOLE, "twin": WHOLE, "status": TEXT}
COLUMNS |= {"score": REAL, "reward": REAL, "advantage": REAL, "tokens": WHOLE, "seconds": REAL, "feedback": TEXT}
COLUMNS |= {"prompt": TEXT, "prefill": TEXT, "reply": TEXT, "source": TEXT, "fitness": REAL}
AS_JSON = {"metrics": TEXT, "earlier": TEXT}  # Their shape differs from task to task, and from prompt to prompt.


def write(run: Run, folder: Path) -> None:
    schema = pa.schema(COLUMNS | AS_JSON)
    with parquet.ParquetWriter(folder / "train.parquet", schema, compression="zstd") as writer:
        for rows in batched(Queries(run).attempts(), ROWS):
            columns = {name: [getattr(row, name) for row in rows] for name in COLUMNS}
            columns |= {name: [msgspec.json.encode(getattr(row, name)).decode() for row in rows] for name in AS_JSON}
            writer.write_table(pa.table(columns, schema=schema))
