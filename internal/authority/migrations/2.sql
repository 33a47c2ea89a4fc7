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

CREATE INDEX audit_by_workspace ON audit (workspace, sequence);
