-- Who bounds whom.

ALTER TABLE workspaces ADD COLUMN platform_ceiling BYTEA;
-- When an earlier workspace of this name was removed, or empty.
ALTER TABLE workspaces ADD COLUMN since TEXT NOT NULL DEFAULT '';
ALTER TABLE installations ADD COLUMN disabled INTEGER NOT NULL DEFAULT 0 CHECK (disabled IN (0, 1));
ALTER TABLE agent_runs ADD COLUMN expires TEXT;
CREATE INDEX installations_by_workspace ON installations (workspace, id);
CREATE INDEX installations_by_ref ON installations (ref, eligible);

-- Packages and rules.

-- The grant's http and git rules in JSON, or empty.
ALTER TABLE additions ADD COLUMN rules TEXT NOT NULL DEFAULT '' CHECK (rules = '' OR protocol = 'tcp' AND (
	rules LIKE '{"http":[{%"path":"/%}]}' OR rules LIKE '{"git":[{"repo":"_%}]}'));

-- Each content is here once, by its SHA-256, however many packages have it.
CREATE TABLE files (
	digest TEXT NOT NULL PRIMARY KEY CHECK (length(digest) = 64),
	size   BIGINT NOT NULL CHECK (size >= 0)
);

-- Every piece but a file's last has 256 KiB.
CREATE TABLE file_pieces (
	digest TEXT NOT NULL REFERENCES files ON DELETE CASCADE,
	piece  INTEGER NOT NULL CHECK (piece >= 0),
	data   BYTEA NOT NULL,
	PRIMARY KEY (digest, piece)
);

-- This replaces package_files, which moveFiles empties and drops.
CREATE TABLE package_entries (
	ref      TEXT NOT NULL REFERENCES packages ON DELETE CASCADE,
	sequence INTEGER NOT NULL,
	path     TEXT NOT NULL,
	kind     TEXT NOT NULL CHECK (kind IN ('folder', 'file', 'program', 'link')),
	digest   TEXT NOT NULL REFERENCES files,
	PRIMARY KEY (ref, sequence)
);
CREATE INDEX package_entries_by_digest ON package_entries (digest);

-- Denials and calls.

ALTER TABLE audit ADD COLUMN operator INTEGER NOT NULL DEFAULT 0 CHECK (operator IN (0, 1));
CREATE INDEX audit_by_workspace ON audit (workspace, sequence);

-- The last id that was given out. It outlives the rows, so no id is used twice.
CREATE TABLE counters (
	name  TEXT NOT NULL PRIMARY KEY,
	value BIGINT NOT NULL
);
INSERT INTO counters (name, value) SELECT 'audit', COALESCE(MAX(sequence), 0) FROM audit;
INSERT INTO counters (name, value) VALUES ('calls', 0);

-- A call's record outlives its installation and its workspace.
CREATE TABLE calls (
	id           BIGINT NOT NULL PRIMARY KEY,
	token        TEXT NOT NULL UNIQUE,
	at           TEXT NOT NULL,
	workspace    TEXT NOT NULL,
	installation TEXT NOT NULL,
	lost         INTEGER NOT NULL CHECK (lost IN (0, 1)),
	record_json  TEXT NOT NULL
);
CREATE INDEX calls_by_workspace ON calls (workspace, id);
CREATE INDEX calls_by_installation ON calls (installation, id);

CREATE TABLE denials (
	id           TEXT NOT NULL PRIMARY KEY,
	installation TEXT NOT NULL REFERENCES installations ON DELETE CASCADE,
	host         TEXT NOT NULL,
	address      TEXT NOT NULL,
	port         INTEGER NOT NULL,
	protocol     TEXT NOT NULL,
	program      TEXT NOT NULL,
	method       TEXT NOT NULL,
	path         TEXT NOT NULL,
	ref          TEXT NOT NULL,
	reason       TEXT NOT NULL,
	count        BIGINT NOT NULL CHECK (count >= 0),
	first_seen   TEXT NOT NULL,
	last_seen    TEXT NOT NULL,
	status       TEXT NOT NULL CHECK (status IN ('pending', 'rejected')
		OR status = 'approved' AND reason NOT IN ('guarded-address', 'deny-rule')),
	-- The installation's version after the decision.
	decided_in   BIGINT NOT NULL
);
CREATE INDEX denials_by_installation ON denials (installation, status);
