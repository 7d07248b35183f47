-- For a request to the gateway: the boot of the node at which its caller waits, or '' once a user has retried it.
ALTER TABLE jobs ADD COLUMN caller TEXT;
CREATE INDEX jobs_of_callers ON jobs (finished_at, caller) WHERE caller IS NOT NULL;

-- Work on many rows that has been decided on, and is being done a slice at a time.
CREATE TABLE intents (
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    progress TEXT NOT NULL,         -- JSON: all that the next slice needs to know
    pauses TEXT,                    -- the version on which no queued job starts meanwhile
    due_at DOUBLE PRECISION NOT NULL,  -- on the database's clock
    PRIMARY KEY (kind, subject)
);
CREATE INDEX intents_due ON intents (due_at);
CREATE INDEX intents_pausing ON intents (pauses) WHERE pauses IS NOT NULL;

-- A job's first files are found by walking them, so that an ordinary job pays for no index.
-- The sum keeps a planner from taking the primary key for the later ones.
CREATE INDEX files_by_name ON files (job, role, name) WHERE position + 0 >= 64;

-- A registry's signature tag, such as sha256-HEX.sig, could be taken for a model's highest version.
-- The next use of the bare name chooses again.
DELETE FROM first_uses WHERE substr(version, 1, 7) IN ('sha256-', 'sha512-') AND length(version) >= 71;

-- One row: what the ledger knows of the mark that it keeps in its store.
CREATE TABLE marks (
    number BIGINT NOT NULL,         -- of the latest
    made_at TEXT NOT NULL,          -- a key, as is the next
    vouched TEXT NOT NULL,          -- every folder of the store from before this is the ledger's own
    paused_until DOUBLE PRECISION NOT NULL  -- nothing is deleted while a backup is taken
);
INSERT INTO marks VALUES (0, '', '', 0);

-- The processes that have used the ledger, by the tag that ends each key that they made.
CREATE TABLE boots (
    tag TEXT NOT NULL,
    place TEXT NOT NULL,            -- where the ledger was. A copy is in another place
    PRIMARY KEY (tag, place)
);

-- Many jobs as one thing. Its list is turned into jobs a slice at a time, and its counts are kept with every change.
CREATE TABLE job_groups (
    key TEXT NOT NULL PRIMARY KEY,  -- also its folder in the store
    id TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,             -- '' unless an adapter made it
    owner TEXT,
    created_at DOUBLE PRECISION NOT NULL,
    template TEXT NOT NULL,         -- JSON: what its jobs have in common
    fingerprint TEXT,
    expires_at DOUBLE PRECISION,

    state TEXT NOT NULL CHECK (state IN ('arriving', 'running', 'done', 'cancelled', 'failed', 'deleted')),
    intake TEXT NOT NULL CHECK (intake IN ('', 'open', 'listing')),  -- how more items may come
    bookmark TEXT NOT NULL,         -- how far the listing has got
    stopped TEXT NOT NULL CHECK (stopped IN ('', 'cancelled', 'expired')),
    error TEXT,
    listed BIGINT NOT NULL,
    made BIGINT NOT NULL CHECK (made <= listed),  -- the items up to this one have been turned into jobs
    retry_after BIGINT,             -- the unsuccessful jobs after this item are yet to be retried
    queued BIGINT NOT NULL,         -- these five count only items that have been turned into jobs
    running BIGINT NOT NULL,
    done BIGINT NOT NULL,
    failed BIGINT NOT NULL,
    cancelled BIGINT NOT NULL,
    pace TEXT NOT NULL,             -- JSON: two earlier times, each with how many items were final
    due_at DOUBLE PRECISION,        -- when it closes, expires or is given up, unless it is touched
    finished_at DOUBLE PRECISION
);
CREATE INDEX groups_by_kind ON job_groups (kind, key);
CREATE INDEX groups_by_owner ON job_groups (owner, key) WHERE owner IS NOT NULL;
CREATE INDEX groups_by_state ON job_groups (state, key);
CREATE INDEX groups_due ON job_groups (due_at) WHERE due_at IS NOT NULL;

-- The part of a group's list that has not been turned into jobs.
CREATE TABLE group_pages (
    group_key TEXT NOT NULL,
    last BIGINT NOT NULL,           -- the number of its last item, from 1
    items BYTEA NOT NULL,           -- JSON
    PRIMARY KEY (group_key, last)
);

ALTER TABLE jobs ADD COLUMN group_id TEXT;
ALTER TABLE jobs ADD COLUMN item_name TEXT;  -- null for an item's pre-processing, which has the item's number
ALTER TABLE jobs ADD COLUMN item_number BIGINT;
CREATE INDEX items_in_order ON jobs (group_id, item_number) WHERE group_id IS NOT NULL;
CREATE INDEX items_not_done ON jobs (group_id, state, item_number) WHERE group_id IS NOT NULL AND state <> 'done';
-- Only items that were added one by one have a fingerprint. A list's names are checked as it arrives.
CREATE UNIQUE INDEX items_by_name ON jobs (group_id, item_name) WHERE group_id IS NOT NULL AND fingerprint IS NOT NULL;

-- Single jobs are found without walking past groups' items.
DROP INDEX jobs_by_owner;
DROP INDEX jobs_by_state;
DROP INDEX jobs_by_version;
CREATE INDEX jobs_by_state ON jobs (state, (CAST(group_id IS NULL AS INTEGER)), key);
CREATE INDEX jobs_by_version ON jobs (model, version, state, (CAST(group_id IS NULL AS INTEGER)), key);
CREATE INDEX jobs_by_owner ON jobs (owner, state, (CAST(group_id IS NULL AS INTEGER)), key) WHERE owner IS NOT NULL;
CREATE INDEX jobs_by_owner_and_version ON jobs (owner, model, version, state, (CAST(group_id IS NULL AS INTEGER)), key)
    WHERE owner IS NOT NULL;

-- An owner's single jobs are a line of the queue, and its groups' items another, so that shares are counted.
CREATE TABLE new_queues (
    model TEXT NOT NULL,
    version TEXT NOT NULL,
    digest TEXT NOT NULL,
    pin_pool TEXT NOT NULL,
    pin_sheep TEXT NOT NULL,
    blocked INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    owner TEXT NOT NULL,            -- '' for none
    grouped INTEGER NOT NULL,
    queued BIGINT NOT NULL,
    entered BIGINT NOT NULL,        -- the last `place` that was given out
    PRIMARY KEY (model, version, digest, pin_pool, pin_sheep, blocked, priority, owner, grouped)
);
INSERT INTO new_queues
    SELECT model, version, digest, pin_pool, pin_sheep, CASE WHEN blocked_by = '' THEN 0 ELSE 1 END, priority,
        coalesce(owner, ''), 0, count(*), 0
    FROM jobs WHERE state = 'queued' GROUP BY 1, 2, 3, 4, 5, 6, 7, 8;
DROP TABLE queues;
ALTER TABLE new_queues RENAME TO queues;
CREATE INDEX queues_blocked ON queues (blocked) WHERE blocked = 1;
CREATE INDEX queues_emptied ON queues (queued) WHERE queued = 0;
DROP INDEX jobs_in_line;
CREATE INDEX jobs_in_line ON jobs (
    model, version, digest, pin_pool, pin_sheep, blocked_by, priority DESC, (coalesce(owner, '')), (CAST(group_id IS NULL AS INTEGER)), key
) WHERE state = 'queued';
ALTER TABLE jobs ADD COLUMN place BIGINT NOT NULL DEFAULT 0;  -- its number in its line, if it was accepted into one
ALTER TABLE jobs ADD COLUMN waited TEXT;  -- JSON: its seconds in the queue, by reason

-- While a job's committed outputs are copied to its `to`, its holder is 'copying BOOT'. These wait for a node.
CREATE INDEX jobs_to_copy ON jobs (key) WHERE holder = 'copying ' AND finished_at IS NULL;

-- The files of OpenAI's batches. Each is in the store as KEY/content.
CREATE TABLE batch_files (
    key TEXT NOT NULL PRIMARY KEY,
    owner TEXT,
    purpose TEXT NOT NULL,
    filename TEXT NOT NULL,
    size BIGINT NOT NULL CHECK (size >= 0),
    created_at DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX batch_files_by_owner ON batch_files (owner, key) WHERE owner IS NOT NULL;
CREATE INDEX batch_files_expiring ON batch_files (expires_at);

-- Who has used what. It is written with the ends of runs, and outlasts the jobs.
ALTER TABLE jobs ADD COLUMN sheep_seconds DOUBLE PRECISION NOT NULL DEFAULT 0;
CREATE TABLE usage (
    hour BIGINT NOT NULL,           -- since 1970
    owner TEXT NOT NULL,            -- '' for none
    model TEXT NOT NULL,
    jobs BIGINT NOT NULL,
    sheep_seconds DOUBLE PRECISION NOT NULL,
    input_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    PRIMARY KEY (hour, owner, model)
);

-- Jobs of an unusual priority are found without walking past the others, which pay nothing for that.
CREATE INDEX jobs_by_priority ON jobs (priority, key) WHERE priority <> 0;
