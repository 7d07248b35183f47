-- One row. The id is the ledger's prefix in storage.
CREATE TABLE ledger (
    id TEXT NOT NULL PRIMARY KEY,
    epoch BIGINT NOT NULL           -- counts the changes of aliases
);

CREATE TABLE nodes (
    id TEXT NOT NULL PRIMARY KEY,   -- kept in the node's data root
    name TEXT NOT NULL UNIQUE,
    boot TEXT NOT NULL,             -- new at every start
    lease_until DOUBLE PRECISION NOT NULL,  -- on the database's clock
    epoch BIGINT NOT NULL,
    report TEXT NOT NULL            -- JSON: its sheep and its versions
);

-- Questions from one node to another. They last a few seconds.
CREATE TABLE messages (
    key TEXT NOT NULL PRIMARY KEY,
    recipient TEXT NOT NULL,
    sent_at DOUBLE PRECISION NOT NULL,
    question TEXT NOT NULL,
    answer BYTEA
);

CREATE TABLE jobs (
    key TEXT NOT NULL PRIMARY KEY,  -- sorts by the time of acceptance
    id TEXT NOT NULL UNIQUE,
    model TEXT NOT NULL,
    version TEXT NOT NULL,
    digest TEXT NOT NULL,           -- '' for a folder
    pin_pool TEXT NOT NULL,         -- '' for any
    pin_sheep TEXT NOT NULL,
    priority INTEGER NOT NULL CHECK (priority BETWEEN -1000 AND 1000),
    params TEXT NOT NULL,
    timeout DOUBLE PRECISION CHECK (timeout > 0),
    alias TEXT,
    fingerprint TEXT,
    owner TEXT,                     -- the name of the token that submitted it
    options TEXT,                   -- JSON: the parts of a request that few jobs have
    created_at DOUBLE PRECISION NOT NULL,

    token TEXT,
    state TEXT NOT NULL,
    attempts INTEGER NOT NULL CHECK (attempts >= 0),
    alone INTEGER NOT NULL,
    expires_at DOUBLE PRECISION,
    blocked_by TEXT NOT NULL,       -- the key of the job whose outputs it has yet to get, or ''
    holder TEXT,                    -- the boot of the node that claimed it
    node TEXT,
    sheep TEXT,
    revision TEXT,
    started_at DOUBLE PRECISION,
    finished_at DOUBLE PRECISION,
    error_kind TEXT,
    error_message TEXT,
    error_traceback TEXT,
    container TEXT,                 -- JSON: how a task's container ended
    past TEXT,                      -- JSON: the runs that did not count

    CONSTRAINT state_has_its_fields CHECK (
        CASE state
            WHEN 'queued' THEN token IS NULL AND finished_at IS NULL
            WHEN 'running' THEN token IS NOT NULL AND holder IS NOT NULL AND finished_at IS NULL AND blocked_by = ''
            WHEN 'done' THEN token IS NOT NULL AND finished_at IS NOT NULL
            WHEN 'failed' THEN error_message IS NOT NULL AND finished_at IS NOT NULL
            WHEN 'cancelled' THEN finished_at IS NOT NULL
            ELSE FALSE
        END
    ),
    CONSTRAINT only_failures_have_errors CHECK ((state = 'failed') = (error_kind IS NOT NULL))
);
CREATE INDEX jobs_in_line ON jobs (model, version, digest, pin_pool, pin_sheep, blocked_by, priority DESC, key)
    WHERE state = 'queued';
CREATE INDEX jobs_blocked ON jobs (blocked_by) WHERE blocked_by <> '' AND finished_at IS NULL;
CREATE INDEX jobs_by_state ON jobs (state, key);
CREATE INDEX jobs_by_version ON jobs (model, version, state, key);
CREATE INDEX jobs_by_owner ON jobs (owner, key) WHERE owner IS NOT NULL;
CREATE INDEX jobs_expiring ON jobs (expires_at)
    WHERE token IS NULL AND finished_at IS NULL AND expires_at IS NOT NULL;

CREATE TABLE files (
    job TEXT NOT NULL REFERENCES jobs (key) ON DELETE CASCADE,
    role TEXT NOT NULL CHECK (role = 'input' OR role = 'output' OR role = 'log' OR role = 'record'),
    position INTEGER NOT NULL,
    name TEXT NOT NULL,
    size BIGINT NOT NULL CHECK (size >= 0),
    content_type TEXT NOT NULL,
    storage_key TEXT,
    lender TEXT,                    -- the key of another job, if the file is in that one's folder
    data BYTEA,
    PRIMARY KEY (job, role, position),
    CONSTRAINT in_one_place CHECK ((storage_key IS NULL) <> (data IS NULL))
);
CREATE INDEX files_lent ON files (lender) WHERE lender IS NOT NULL;

-- What is still to be done because a job has ended. It is written with that end, and outlasts the job.
CREATE TABLE notices (
    key TEXT NOT NULL PRIMARY KEY,
    kind TEXT NOT NULL,
    lane TEXT NOT NULL,             -- a slow lane holds up no other
    job_id TEXT NOT NULL,
    address TEXT NOT NULL,
    body TEXT NOT NULL,
    tries INTEGER NOT NULL,
    due_at DOUBLE PRECISION NOT NULL,  -- on the database's clock
    holder TEXT NOT NULL            -- the boot of the node that is at it, or ''
);
CREATE INDEX notices_due ON notices (kind, lane, due_at);
CREATE INDEX notices_by_job ON notices (job_id);

-- How many jobs are queued, kept with every change, so that nothing ever has to count them.
CREATE TABLE queues (
    model TEXT NOT NULL,
    version TEXT NOT NULL,
    digest TEXT NOT NULL,
    pin_pool TEXT NOT NULL,
    pin_sheep TEXT NOT NULL,
    blocked INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    queued BIGINT NOT NULL,
    PRIMARY KEY (model, version, digest, pin_pool, pin_sheep, blocked, priority)
);

-- Where first use pointed `NAME@default`. The live deployments are laid over this.
CREATE TABLE first_uses (
    model TEXT NOT NULL PRIMARY KEY,
    version TEXT NOT NULL,
    digest TEXT NOT NULL            -- '' follows the tag
);

CREATE TABLE deployments (
    id TEXT NOT NULL PRIMARY KEY,
    number BIGINT NOT NULL UNIQUE,  -- their order, whatever the clocks of the nodes say
    holder TEXT NOT NULL,           -- the boot of the node that proves it
    model TEXT NOT NULL,
    version TEXT NOT NULL,
    digest TEXT NOT NULL,
    alias TEXT NOT NULL,
    weight INTEGER NOT NULL CHECK (weight BETWEEN 1 AND 100),
    smoke TEXT,
    created_at DOUBLE PRECISION NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('loading', 'live', 'failed', 'withdrawn', 'rolled_back')),
    reason TEXT,
    log TEXT
);
CREATE INDEX deployments_by_model ON deployments (model, number);
CREATE INDEX deployments_loading ON deployments (number) WHERE state = 'loading';

-- What the scheduler has measured of each version.
CREATE TABLE profiles (
    model TEXT NOT NULL,
    version TEXT NOT NULL,
    digest TEXT NOT NULL,
    profile TEXT NOT NULL,          -- JSON
    PRIMARY KEY (model, version, digest)
);
