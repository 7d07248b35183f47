-- For a request to the gateway: the boot of the node at which its caller waits, or '' once a user has retried it.
ALTER TABLE jobs ADD COLUMN caller TEXT;
CREATE INDEX jobs_of_callers ON jobs (finished_at, caller) WHERE caller IS NOT NULL;
