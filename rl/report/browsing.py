"""What the served report's pages of attempts show. Each reads only the rows that it lists."""

import re
from collections.abc import Mapping
from typing import Any, get_args

from upslope.buffers.records import Key, Origin
from upslope.envs.outcome import Status
from upslope.rl.report import facts
from upslope.rl.runs import failures, showing
from upslope.rl.runs.queries import Queries
from upslope.rl.runs.run import Run

PAGE_ROWS, RELATIVES = 50, 30
ORDERS = {"newest": "id DESC", "oldest": "id", "best": "fitness DESC, id"}
TEXT_COLUMNS = ("source", "reply", "feedback")


def attempts(run: Run, query: Mapping[str, str]) -> dict[str, Any]:
    authors = {showing.author(run, origin): origin for origin in get_args(Origin)}
    order = query.get("order", "") if query.get("order") in ORDERS else "newest"
    conditions: dict[str, list[Any]] = {"fitness IS NOT NULL" if order == "best" else "1": []}
    conditions |= {f"+{name} = ?": [query[name]] for name in ("task", "status") if name in query}
    if "author" in query:
        conditions["+origin = ?"] = [authors.get(query["author"], "")]
    if "parent" in query:
        conditions["id > ? AND parent = ?"] = [showing.id_of(query["parent"])] * 2
    if re.fullmatch(r"\d{1,10}", step := query.get("step", "")):
        conditions["id >= ? AND id < ?"] = [Key(int(step)).id, Key(int(step) + 1).id]
    if "error" in query:
        run.db.sql.create_function("kind_of", 1, failures.kind_of)
        conditions["status != 'ok' AND kind_of(feedback) = ?"] = [query["error"]]
    if text := query.get("text", "")[:200]:
        pattern = "%" + re.sub(r"[%_\\]", r"\\\g<0>", text) + "%"
        conditions[" OR ".join(f"{column} LIKE ? ESCAPE '\\'" for column in TEXT_COLUMNS)] = [pattern] * 3
    number = int(query["page"]) if re.fullmatch(r"[1-9]\d{0,8}", query.get("page", "")) else 1
    where, values = " AND ".join(f"({each})" for each in conditions), [v for each in conditions.values() for v in each]
    select = f"SELECT id FROM attempts WHERE {where} ORDER BY {ORDERS[order]} LIMIT ? OFFSET ?"
    ids = [id for (id,) in run.db.sql.execute(select, [*values, PAGE_ROWS + 1, (number - 1) * PAGE_ROWS])]
    choices = {"task": [task.id for task in run.tasks], "status": list(Status), "author": list(authors)}
    listed = {"rows": [facts.row(run, run.db.attempt(id)) for id in ids[:PAGE_ROWS]], "has_more": len(ids) > PAGE_ROWS}
    return listed | {"title": "Attempts", "query": dict(query), "choices": choices, "orders": ORDERS, "page": number}


def attempt(run: Run, query: Mapping[str, str]) -> dict[str, Any]:
    found = Queries(run).get(showing.id_of(query.get("id", "")))
    select = "SELECT id FROM attempts WHERE id > ?1 AND parent = ?1 ORDER BY fitness DESC NULLS LAST, id"
    children, ancestors = [id for (id,) in run.db.sql.execute(select, (found.id,))], run.db.lineage(found.id)[:-1]
    family = {"ancestors": ancestors[-RELATIVES:], "children": children[:RELATIVES]}
    return {name: [facts.row(run, run.db.attempt(id)) for id in ids] for name, ids in family.items()} | {
        "title": f"Attempt {showing.name_of(found.id)}",
        "it": showing.described(run, found),
        "language": run.task(found.task).spec.language,
        "counts": {"ancestors": len(ancestors), "children": len(children)},
        "query": dict(query),
    }
