CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN RAISE integrity_constraint_violation USING MESSAGE = 'constraint failed: ' || TG_ARGV[0]; END $$;

CREATE TRIGGER audit_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON audit
EXECUTE FUNCTION refuse('the audit is append-only');

CREATE TRIGGER packages_no_update BEFORE UPDATE OF ref, manifest ON packages
EXECUTE FUNCTION refuse('a package is immutable');

CREATE TRIGGER files_no_update BEFORE UPDATE ON files
EXECUTE FUNCTION refuse('a package is immutable');

CREATE TRIGGER file_pieces_no_update BEFORE UPDATE ON file_pieces
EXECUTE FUNCTION refuse('a package is immutable');

CREATE TRIGGER package_entries_no_update BEFORE UPDATE ON package_entries
EXECUTE FUNCTION refuse('a package is immutable');

-- One row for each recent transaction that wrote, for a client that lost the answer to its commit.
CREATE TABLE commits (
	receipt TEXT NOT NULL PRIMARY KEY,
	at      TIMESTAMPTZ NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX commits_by_time ON commits (at);

-- One row for each live run. It has no foreign key: an expired lease outlasts its installation.
CREATE TABLE leases (
	token        TEXT NOT NULL PRIMARY KEY,
	installation TEXT NOT NULL,
	run          TEXT NOT NULL,
	note         TEXT NOT NULL,
	expires      TIMESTAMPTZ NOT NULL,
	turn         BOOLEAN NOT NULL,
	-- The stamp of the installation that the run has in force, when that was read, and the run's errors.
	stamp        TEXT NOT NULL,
	read_at      TIMESTAMPTZ NOT NULL,
	errors_json  TEXT NOT NULL DEFAULT '[]'
);
CREATE INDEX leases_by_installation ON leases (installation);
CREATE UNIQUE INDEX one_turn ON leases (installation) WHERE turn;

-- A stamp changes with any row that an installation's admission depends on. Its
-- additions and bindings are only ever saved together with its own row.
CREATE VIEW stamps AS
SELECT i.id AS installation, concat_ws(' ', i.xmin, w.xmin, p.xmin) AS stamp
FROM installations i JOIN workspaces w ON w.name = i.workspace JOIN packages p ON p.ref = i.ref;
