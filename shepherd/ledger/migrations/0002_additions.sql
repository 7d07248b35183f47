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

DROP INDEX jobs_by_owner;
CREATE INDEX jobs_by_owner ON jobs (owner, state, key) WHERE owner IS NOT NULL;
CREATE INDEX jobs_by_owner_and_version ON jobs (owner, model, version, state, key) WHERE owner IS NOT NULL;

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
