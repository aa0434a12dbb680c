-- A search of two steps, as release 0.1.0 stored it.
PRAGMA application_id = 1431327564;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE assessments (  -- JSON: a program's outcome on instances that the search does not see.
    id INTEGER, split TEXT, value TEXT NOT NULL, PRIMARY KEY (id, split)
);
CREATE TABLE attempts (
    id INTEGER PRIMARY KEY, task TEXT NOT NULL, origin TEXT NOT NULL, parent INTEGER, twin INTEGER,
    status TEXT, score REAL, fitness REAL, reward REAL, advantage REAL, tokens INTEGER NOT NULL, seconds REAL NOT NULL,
    confirmed INTEGER NOT NULL, fingerprint BLOB, feedback TEXT NOT NULL, reply TEXT, source TEXT
);
INSERT INTO "attempts" VALUES(0,'circle-packing','seed',NULL,NULL,'ok',6.80384757729336819842e-01,6.80384757729336819842e-01,NULL,NULL,0,2.91888943998856120742e-01,0,X'7C67E835DB354071C1B7AA3CF6A44C6C','',NULL,'import numpy as np


# EVOLVE-BLOCK-START
def pack(n):
    i = np.arange(n)
    angle = 2 * np.pi * i / n
    ring = 0.3
    x = 0.5 + ring * np.cos(angle)
    y = 0.5 + ring * np.sin(angle)
    return circles_at(x, y)


# EVOLVE-BLOCK-END


def circles_at(x, y):
    """Rows of x, y, r. Each circle grows until it meets a wall or is half way to the nearest centre."""
    centres = np.clip(np.column_stack([x, y]), 0, 1)
    distances = np.linalg.norm(centres[:, None] - centres[None], axis=2)
    np.fill_diagonal(distances, np.inf)
    walls = np.minimum(centres, 1 - centres).min(axis=1)
    return np.column_stack([centres, np.minimum(walls, distances.min(axis=1) / 2)])
');
INSERT INTO "attempts" VALUES(100000000,'circle-packing','reply',0,NULL,'ok',0.0,0.0,0.25,-9.99992000063999464387e-01,10,2.07074859990825643762e-02,0,X'3F1FA73859E4267F682A42AE2EB52C9A','',' 0.86
','import numpy as np


# EVOLVE-BLOCK-START
def pack(n):
    i = np.arange(n)
    angle = 2 * np.pi * i / n
    ring = 0.3
    x = 0.5 + ring * np.cos(angle)
    y = 0.5 + ring * np.sin(angle) + 0.86
    return circles_at(x, y)


# EVOLVE-BLOCK-END


def circles_at(x, y):
    """Rows of x, y, r. Each circle grows until it meets a wall or is half way to the nearest centre."""
    centres = np.clip(np.column_stack([x, y]), 0, 1)
    distances = np.linalg.norm(centres[:, None] - centres[None], axis=2)
    np.fill_diagonal(distances, np.inf)
    walls = np.minimum(centres, 1 - centres).min(axis=1)
    return np.column_stack([centres, np.minimum(walls, distances.min(axis=1) / 2)])
');
INSERT INTO "attempts" VALUES(100000001,'circle-packing','reply',0,NULL,'ok',9.49038105676657806064e-02,9.49038105676657806064e-02,0.375,0.0,10,2.01201349991606548428e-02,0,X'62087D094E9048DEF5831431A346352F','',' 0.57
','import numpy as np


# EVOLVE-BLOCK-START
def pack(n):
    i = np.arange(n)
    angle = 2 * np.pi * i / n
    ring = 0.3
    x = 0.5 + ring * np.cos(angle)
    y = 0.5 + ring * np.sin(angle) + 0.57
    return circles_at(x, y)


# EVOLVE-BLOCK-END


def circles_at(x, y):
    """Rows of x, y, r. Each circle grows until it meets a wall or is half way to the nearest centre."""
    centres = np.clip(np.column_stack([x, y]), 0, 1)
    distances = np.linalg.norm(centres[:, None] - centres[None], axis=2)
    np.fill_diagonal(distances, np.inf)
    walls = np.minimum(centres, 1 - centres).min(axis=1)
    return np.column_stack([centres, np.minimum(walls, distances.min(axis=1) / 2)])
');
INSERT INTO "attempts" VALUES(100000002,'circle-packing','reply',0,NULL,'ok',1.19903810567665747299e-01,1.19903810567665747299e-01,0.5,9.99992000063999464387e-01,10,1.59792750000633532181e-02,0,X'F1D9DFFD491DCAE63FCE31FDAEDC6008','',' 0.52
','import numpy as np


# EVOLVE-BLOCK-START
def pack(n):
    i = np.arange(n)
    angle = 2 * np.pi * i / n
    ring = 0.3
    x = 0.5 + ring * np.cos(angle)
    y = 0.5 + ring * np.sin(angle) + 0.52
    return circles_at(x, y)


# EVOLVE-BLOCK-END


def circles_at(x, y):
    """Rows of x, y, r. Each circle grows until it meets a wall or is half way to the nearest centre."""
    centres = np.clip(np.column_stack([x, y]), 0, 1)
    distances = np.linalg.norm(centres[:, None] - centres[None], axis=2)
    np.fill_diagonal(distances, np.inf)
    walls = np.minimum(centres, 1 - centres).min(axis=1)
    return np.column_stack([centres, np.minimum(walls, distances.min(axis=1) / 2)])
');
INSERT INTO "attempts" VALUES(100010000,'circle-packing','reply',0,NULL,'ok',6.80384757729336819842e-01,6.80384757729336819842e-01,0.0,0.0,10,1.47342670006764819845e-02,0,X'1E42A36613BBE38B2DE02044FD948376','',' 0.81
','import numpy as np


# EVOLVE-BLOCK-START
def pack(n):
    i = np.arange(n - 0.81)
    angle = 2 * np.pi * i / n
    ring = 0.3
    x = 0.5 + ring * np.cos(angle)
    y = 0.5 + ring * np.sin(angle)
    return circles_at(x, y)


# EVOLVE-BLOCK-END


def circles_at(x, y):
    """Rows of x, y, r. Each circle grows until it meets a wall or is half way to the nearest centre."""
    centres = np.clip(np.column_stack([x, y]), 0, 1)
    distances = np.linalg.norm(centres[:, None] - centres[None], axis=2)
    np.fill_diagonal(distances, np.inf)
    walls = np.minimum(centres, 1 - centres).min(axis=1)
    return np.column_stack([centres, np.minimum(walls, distances.min(axis=1) / 2)])
');
INSERT INTO "attempts" VALUES(100010001,'circle-packing','reply',0,NULL,'ok',6.80384757729336819842e-01,6.80384757729336819842e-01,0.0,0.0,10,1.98748180009715724736e-02,0,X'23A3518A9EE3DA537DA92703802C7316','',' 0.68
','import numpy as np


# EVOLVE-BLOCK-START
def pack(n):
    i = np.arange(n - 0.68)
    angle = 2 * np.pi * i / n
    ring = 0.3
    x = 0.5 + ring * np.cos(angle)
    y = 0.5 + ring * np.sin(angle)
    return circles_at(x, y)


# EVOLVE-BLOCK-END


def circles_at(x, y):
    """Rows of x, y, r. Each circle grows until it meets a wall or is half way to the nearest centre."""
    centres = np.clip(np.column_stack([x, y]), 0, 1)
    distances = np.linalg.norm(centres[:, None] - centres[None], axis=2)
    np.fill_diagonal(distances, np.inf)
    walls = np.minimum(centres, 1 - centres).min(axis=1)
    return np.column_stack([centres, np.minimum(walls, distances.min(axis=1) / 2)])
');
INSERT INTO "attempts" VALUES(100010002,'circle-packing','reply',0,NULL,'ok',6.80384757729336819842e-01,6.80384757729336819842e-01,0.0,0.0,10,1.42981860008148942142e-02,0,X'F7ED83E139AC42B5FB9EAFACA83ADD81','',' 0.77
','import numpy as np


# EVOLVE-BLOCK-START
def pack(n):
    i = np.arange(n - 0.77)
    angle = 2 * np.pi * i / n
    ring = 0.3
    x = 0.5 + ring * np.cos(angle)
    y = 0.5 + ring * np.sin(angle)
    return circles_at(x, y)


# EVOLVE-BLOCK-END


def circles_at(x, y):
    """Rows of x, y, r. Each circle grows until it meets a wall or is half way to the nearest centre."""
    centres = np.clip(np.column_stack([x, y]), 0, 1)
    distances = np.linalg.norm(centres[:, None] - centres[None], axis=2)
    np.fill_diagonal(distances, np.inf)
    walls = np.minimum(centres, 1 - centres).min(axis=1)
    return np.column_stack([centres, np.minimum(walls, distances.min(axis=1) / 2)])
');
INSERT INTO "attempts" VALUES(200000000,'circle-packing','reply',100000002,NULL,'ok',5.64799999999999857713e-01,5.64799999999999857713e-01,0.725,9.99992000063999464387e-01,10,1.27952340008050668984e-02,0,X'BB57C87F965A81E3B3C99EC76C92EDA4','',' 0.26
','import numpy as np


# EVOLVE-BLOCK-START
def pack(n):
    i = np.arange(n)
    angle = 2 * np.pi * i / n
    ring = 0.3
    x = 0.5 + ring * np.cos(angle)
    y = 0.5 + ring * np.sin(angle) + 0.52 * 0.26
    return circles_at(x, y)


# EVOLVE-BLOCK-END


def circles_at(x, y):
    """Rows of x, y, r. Each circle grows until it meets a wall or is half way to the nearest centre."""
    centres = np.clip(np.column_stack([x, y]), 0, 1)
    distances = np.linalg.norm(centres[:, None] - centres[None], axis=2)
    np.fill_diagonal(distances, np.inf)
    walls = np.minimum(centres, 1 - centres).min(axis=1)
    return np.column_stack([centres, np.minimum(walls, distances.min(axis=1) / 2)])
');
INSERT INTO "attempts" VALUES(200000001,'circle-packing','reply',100000002,NULL,'ok',4.91999999999999881872e-01,4.91999999999999881872e-01,0.475,-9.99992000063999464387e-01,10,2.09702989996003452688e-02,0,X'9D332AF5B0896276C73C0A9BDD1AE53C','',' 0.4
','import numpy as np


# EVOLVE-BLOCK-START
def pack(n):
    i = np.arange(n)
    angle = 2 * np.pi * i / n
    ring = 0.3
    x = 0.5 + ring * np.cos(angle)
    y = 0.5 + ring * np.sin(angle) + 0.52 * 0.4
    return circles_at(x, y)


# EVOLVE-BLOCK-END


def circles_at(x, y):
    """Rows of x, y, r. Each circle grows until it meets a wall or is half way to the nearest centre."""
    centres = np.clip(np.column_stack([x, y]), 0, 1)
    distances = np.linalg.norm(centres[:, None] - centres[None], axis=2)
    np.fill_diagonal(distances, np.inf)
    walls = np.minimum(centres, 1 - centres).min(axis=1)
    return np.column_stack([centres, np.minimum(walls, distances.min(axis=1) / 2)])
');
INSERT INTO "attempts" VALUES(200000002,'circle-packing','reply',100000002,NULL,'ok',5.49199999999999910471e-01,5.49199999999999910471e-01,0.6,0.0,10,1.67517280005995417013e-02,0,X'73A18CE9E8F9D5A9524F42E68C5746EC','',' 0.29
','import numpy as np


# EVOLVE-BLOCK-START
def pack(n):
    i = np.arange(n)
    angle = 2 * np.pi * i / n
    ring = 0.3
    x = 0.5 + ring * np.cos(angle)
    y = 0.5 + ring * np.sin(angle) + 0.52 * 0.29
    return circles_at(x, y)


# EVOLVE-BLOCK-END


def circles_at(x, y):
    """Rows of x, y, r. Each circle grows until it meets a wall or is half way to the nearest centre."""
    centres = np.clip(np.column_stack([x, y]), 0, 1)
    distances = np.linalg.norm(centres[:, None] - centres[None], axis=2)
    np.fill_diagonal(distances, np.inf)
    walls = np.minimum(centres, 1 - centres).min(axis=1)
    return np.column_stack([centres, np.minimum(walls, distances.min(axis=1) / 2)])
');
INSERT INTO "attempts" VALUES(200010000,'circle-packing','reply',100000002,NULL,'ok',1.89903810567665809472e-01,1.89903810567665809472e-01,0.475,-9.99992000063999464387e-01,10,1.53215340014867251738e-02,0,X'8F94006FA3383FA0E77536615963602A','',' 0.46
','import numpy as np


# EVOLVE-BLOCK-START
def pack(n):
    i = np.arange(n)
    angle = 2 * np.pi * i / n
    ring = 0.3
    x = 0.5 + ring * np.cos(angle)
    y = 0.5 + ring * np.sin(angle) + 0.46
    return circles_at(x, y)


# EVOLVE-BLOCK-END


def circles_at(x, y):
    """Rows of x, y, r. Each circle grows until it meets a wall or is half way to the nearest centre."""
    centres = np.clip(np.column_stack([x, y]), 0, 1)
    distances = np.linalg.norm(centres[:, None] - centres[None], axis=2)
    np.fill_diagonal(distances, np.inf)
    walls = np.minimum(centres, 1 - centres).min(axis=1)
    return np.column_stack([centres, np.minimum(walls, distances.min(axis=1) / 2)])
');
INSERT INTO "attempts" VALUES(200010001,'circle-packing','reply',100000002,NULL,'ok',4.14903810567665676245e-01,4.14903810567665676245e-01,0.6,0.0,10,1.826902200082258787e-02,0,X'747C00191205ADAA1A0F8BEF1536844F','',' 0.31
','import numpy as np


# EVOLVE-BLOCK-START
def pack(n):
    i = np.arange(n)
    angle = 2 * np.pi * i / n
    ring = 0.3
    x = 0.5 + ring * np.cos(angle)
    y = 0.5 + ring * np.sin(angle) + 0.31
    return circles_at(x, y)


# EVOLVE-BLOCK-END


def circles_at(x, y):
    """Rows of x, y, r. Each circle grows until it meets a wall or is half way to the nearest centre."""
    centres = np.clip(np.column_stack([x, y]), 0, 1)
    distances = np.linalg.norm(centres[:, None] - centres[None], axis=2)
    np.fill_diagonal(distances, np.inf)
    walls = np.minimum(centres, 1 - centres).min(axis=1)
    return np.column_stack([centres, np.minimum(walls, distances.min(axis=1) / 2)])
');
INSERT INTO "attempts" VALUES(200010002,'circle-packing','reply',100000002,NULL,'ok',5.99999999999999866773e-01,5.99999999999999866773e-01,0.725,9.99992000063999464387e-01,10,1.69422830003895796835e-02,0,X'1DE441D3B7C6D5F6193ADED7D66FB5D7','',' 0.10
','import numpy as np


# EVOLVE-BLOCK-START
def pack(n):
    i = np.arange(n)
    angle = 2 * np.pi * i / n
    ring = 0.3
    x = 0.5 + ring * np.cos(angle)
    y = 0.5 + ring * np.sin(angle) + 0.10
    return circles_at(x, y)


# EVOLVE-BLOCK-END


def circles_at(x, y):
    """Rows of x, y, r. Each circle grows until it meets a wall or is half way to the nearest centre."""
    centres = np.clip(np.column_stack([x, y]), 0, 1)
    distances = np.linalg.norm(centres[:, None] - centres[None], axis=2)
    np.fill_diagonal(distances, np.inf)
    walls = np.minimum(centres, 1 - centres).min(axis=1)
    return np.column_stack([centres, np.minimum(walls, distances.min(axis=1) / 2)])
');
CREATE TABLE details (id INTEGER PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "details" VALUES(0,'{"solution":[[0.8,0.5,0.19999999999999996],[0.3500000000000001,0.7598076211353316,0.24019237886466838],[0.34999999999999987,0.2401923788646685,0.2401923788646685]]}');
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "facts" VALUES('config','{"task":["circle-packing"],"param":{"n":"3"},"data":[],"timeout":null,"out":null,"from":null,"seed":0,"steps":2,"minutes":null,"tokens":null,"target":null,"model":"served","checkpoint":null,"endpoint":"http://127.0.0.1:8000/v1","request":{},"temperature":1.0,"context":32768,"reply_tokens":24,"thinking_tokens":null,"parents":2,"samples":3,"edit":"line","details":false,"sampler":"rank","mean_rank":3.0,"population":10000,"archive":1000,"islands":10,"ahead":false,"tune":false,"tune_rounds":2,"reward":"rank","shaping":{},"lazy":3,"loss":"dapo","learning_rate":0.00004,"adam_beta2":0.999,"weight_decay":0.0,"kl":0.0,"lora_rank":16,"lora_alpha":32,"device":"cpu","dtype":"float32","generator":"transformers","vllm_server":null,"vllm":{},"max_gap":0.1,"batch_tokens":8192,"cache_tokens":32768,"reserve_gib":0.0,"checkpoint_every":5,"keep_checkpoints":5,"concurrency":16,"request_seconds":900.0,"workers":1,"collective_seconds":1800.0,"ray":null,"sandbox":"confined"}');
INSERT INTO "facts" VALUES('tasks','[{"id":"circle-packing","spec":{"statement":"Place {{n}} circles inside the unit square so that none overlap and the sum of their radii is as large as possible. Write a Python function `pack(n)` that returns n rows of x, y, r.","direction":"max","title":"26 circles in a unit square: the largest sum of radii","version":1,"extends":null,"main":"pack({{n}})","limits":{"seconds":60.0,"verifier_seconds":60.0,"memory_mb":2048,"processes":32,"files_mb":64,"answer_mb":16,"workers":null},"repeats":1,"grants":{"read":[],"env":[],"gpu":false,"deny_imports":[],"preload":[]},"params":{"n":3},"allowed":{"n":{"min":1.0,"max":2000.0}},"known":{"seed":null,"best":null,"source":""},"advice":[{"text":"Think about the layout itself. Rows that are offset from each other waste less room than a square grid, and the circles need not be equal: corners and edges suit other sizes than the middle does.","weight":0.3},{"text":"A fixed formula soon reaches its limit. Treat centres and radii as the variables of a constrained optimisation (scipy is available), start it from several layouts, and keep the best result that is still valid.","weight":0.7}]},"seed":"import numpy as np\n\n\n# EVOLVE-BLOCK-START\ndef pack(n):\n    i = np.arange(n)\n    angle = 2 * np.pi * i / n\n    ring = 0.3\n    x = 0.5 + ring * np.cos(angle)\n    y = 0.5 + ring * np.sin(angle)\n    return circles_at(x, y)\n\n\n# EVOLVE-BLOCK-END\n\n\ndef circles_at(x, y):\n    \"\"\"Rows of x, y, r. Each circle grows until it meets a wall or is half way to the nearest centre.\"\"\"\n    centres = np.clip(np.column_stack([x, y]), 0, 1)\n    distances = np.linalg.norm(centres[:, None] - centres[None], axis=2)\n    np.fill_diagonal(distances, np.inf)\n    walls = np.minimum(centres, 1 - centres).min(axis=1)\n    return np.column_stack([centres, np.minimum(walls, distances.min(axis=1) / 2)])\n","verifier":"/opt/lib/upslope/envs/tasks/circle-packing/evaluate.py","folders":["/opt/lib/upslope/envs/tasks/circle-packing"],"data":[],"more_seeds":[],"exact_timeout":false}]');
INSERT INTO "facts" VALUES('learns','false');
INSERT INTO "facts" VALUES('identities','{"circle-packing":{"version":1,"direction":"max","parameters":{"n":3},"limits":{"seconds":60.0,"verifier_seconds":60.0,"memory_mb":2048,"processes":32,"files_mb":64,"answer_mb":16,"workers":null},"repeats":1,"data":[],"verifier":{"evaluate.py":"1cade8518a1cae3c2f737aa24e23cdf8079e90e5eebde2af4f54836087f186ee"},"seed":["import numpy as np\n\n\n# EVOLVE-BLOCK-START\ndef pack(n):\n    i = np.arange(n)\n    angle = 2 * np.pi * i / n\n    ring = 0.3\n    x = 0.5 + ring * np.cos(angle)\n    y = 0.5 + ring * np.sin(angle)\n    return circles_at(x, y)\n\n\n# EVOLVE-BLOCK-END\n\n\ndef circles_at(x, y):\n    \"\"\"Rows of x, y, r. Each circle grows until it meets a wall or is half way to the nearest centre.\"\"\"\n    centres = np.clip(np.column_stack([x, y]), 0, 1)\n    distances = np.linalg.norm(centres[:, None] - centres[None], axis=2)\n    np.fill_diagonal(distances, np.inf)\n    walls = np.minimum(centres, 1 - centres).min(axis=1)\n    return np.column_stack([centres, np.minimum(walls, distances.min(axis=1) / 2)])\n"]}}');
INSERT INTO "facts" VALUES('sandbox','"confined"');
INSERT INTO "facts" VALUES('longest_context','32768');
INSERT INTO "facts" VALUES('splits','{"circle-packing":[]}');
INSERT INTO "facts" VALUES('samplers','{"circle-packing":{"type":"rank","mean_rank":3.0,"floor":0.6803847577293368,"members":[[0.0,-683,100000000],[0.0949038105677,-683,100000001],[0.119903810568,-683,100000002],[0.189903810568,-683,200010000],[0.414903810568,-683,200010001],[0.492,-689,200000001],[0.5492,-690,200000002],[0.5648,-690,200000000],[0.6,-683,200010002],[0.680384757729,-676,0]]}}');
CREATE TABLE prompts (id INTEGER PRIMARY KEY, user TEXT NOT NULL, prefill TEXT NOT NULL);
INSERT INTO "prompts" VALUES(100000000,'Place 3 circles inside the unit square so that none overlap and the sum of their radii is as large as possible. Write a Python function `pack(n)` that returns n rows of x, y, r.

Write a program that scores well.','```python
import numpy as np


def pack(n):
    i = np.arange(n)
    angle = 2 * np.pi * i / n
    ring = 0.3
    x = 0.5 + ring * np.cos(angle)
    y = 0.5 + ring * np.sin(angle) +');
INSERT INTO "prompts" VALUES(100010000,'Place 3 circles inside the unit square so that none overlap and the sum of their radii is as large as possible. Write a Python function `pack(n)` that returns n rows of x, y, r.

Write a program that scores well.','```python
import numpy as np


def pack(n):
    i = np.arange(n -');
INSERT INTO "prompts" VALUES(200000000,'Place 3 circles inside the unit square so that none overlap and the sum of their radii is as large as possible. Write a Python function `pack(n)` that returns n rows of x, y, r.

Write a program that scores well.','```python
import numpy as np


def pack(n):
    i = np.arange(n)
    angle = 2 * np.pi * i / n
    ring = 0.3
    x = 0.5 + ring * np.cos(angle)
    y = 0.5 + ring * np.sin(angle) + 0.52 *');
INSERT INTO "prompts" VALUES(200010000,'Place 3 circles inside the unit square so that none overlap and the sum of their radii is as large as possible. Write a Python function `pack(n)` that returns n rows of x, y, r.

Write a program that scores well.','```python
import numpy as np


def pack(n):
    i = np.arange(n)
    angle = 2 * np.pi * i / n
    ring = 0.3
    x = 0.5 + ring * np.cos(angle)
    y = 0.5 + ring * np.sin(angle) +');
CREATE TABLE rollouts (id INTEGER PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE steps (  -- A step has a row once it is closed.
    step INTEGER PRIMARY KEY, tokens INTEGER NOT NULL,
    generate_seconds REAL NOT NULL, score_seconds REAL NOT NULL, tune_seconds REAL NOT NULL,
    update_seconds REAL NOT NULL, other_seconds REAL NOT NULL,
    training TEXT  -- JSON: the loss, entropy and gradient norm of the step's update.
);
INSERT INTO "steps" VALUES(0,0,0.0,1.1364000056346412748e-04,0.0,0.0,0.0,NULL);
INSERT INTO "steps" VALUES(1,60,4.47850109994760714471e-02,0.0966272530004062,1.90299942914862185716e-06,0.0,2.76323000434786081314e-04,NULL);
INSERT INTO "steps" VALUES(2,60,2.65012569998361868783e-02,9.56421390001196414232e-02,1.63200093084014952182e-06,0.0,2.82011000308557413518e-04,NULL);
CREATE INDEX by_fingerprint ON attempts (fingerprint, task) WHERE fingerprint IS NOT NULL;
CREATE INDEX by_fitness ON attempts (task, fitness DESC, id, origin) WHERE fitness IS NOT NULL;
CREATE INDEX by_status ON attempts (origin, status);
CREATE INDEX truncated ON attempts (id) WHERE feedback GLOB 'Truncated:*' AND status = 'no_edit';
COMMIT;
