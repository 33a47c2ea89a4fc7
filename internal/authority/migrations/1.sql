CREATE TABLE schema_version (version INTEGER NOT NULL);
INSERT INTO schema_version VALUES (0);

CREATE TABLE workspaces (
	name    TEXT NOT NULL PRIMARY KEY,
	ceiling BYTEA -- the file as it was given
);

CREATE TABLE admins (
	workspace TEXT NOT NULL REFERENCES workspaces,
	name      TEXT NOT NULL CHECK (name <> ''),
	PRIMARY KEY (workspace, name)
);

CREATE TABLE packages (
	ref      TEXT NOT NULL PRIMARY KEY,
	manifest BYTEA NOT NULL,
	reviewed INTEGER NOT NULL CHECK (reviewed IN (0, 1)),
	-- Reviewed, and declared eligible in the manifest.
	eligible INTEGER NOT NULL CHECK (eligible IN (0, reviewed)),
	UNIQUE (ref, eligible)
);

CREATE TABLE package_files (
	ref      TEXT NOT NULL REFERENCES packages,
	sequence INTEGER NOT NULL,
	path     TEXT NOT NULL,
	kind     TEXT NOT NULL CHECK (kind IN ('folder', 'file', 'program', 'link')),
	content  BYTEA NOT NULL,
	PRIMARY KEY (ref, sequence)
);

CREATE TABLE installations (
	id             TEXT NOT NULL PRIMARY KEY,
	workspace      TEXT NOT NULL REFERENCES workspaces,
	agent          TEXT NOT NULL,
	ref            TEXT NOT NULL,
	-- A copy of the package's, so that a constraint can see it.
	eligible       INTEGER NOT NULL,
	network_access TEXT NOT NULL CHECK (network_access = 'restricted' OR network_access = 'unrestricted' AND eligible = 1),
	version        BIGINT NOT NULL CHECK (version > 0),
	FOREIGN KEY (ref, eligible) REFERENCES packages (ref, eligible) ON UPDATE CASCADE
);

-- One row for each port range, so a grant without ports cannot be written down.
CREATE TABLE additions (
	installation TEXT NOT NULL REFERENCES installations ON DELETE CASCADE,
	sequence     INTEGER NOT NULL,
	id           TEXT NOT NULL,
	host         TEXT NOT NULL CHECK (host NOT IN ('', '*', '**')),
	protocol     TEXT NOT NULL CHECK (protocol IN ('tcp', 'udp', 'icmp')),
	program      TEXT NOT NULL CHECK (program = '' OR program LIKE '/%' AND protocol = 'tcp'),
	port_from    INTEGER NOT NULL CHECK (port_from >= 1 OR port_from = 0 AND protocol = 'icmp'),
	port_to      INTEGER NOT NULL CHECK (port_to BETWEEN port_from AND 65535),
	PRIMARY KEY (installation, sequence, port_from)
);

-- A credential's row says where its value is, and never what.
CREATE TABLE bindings (
	installation TEXT NOT NULL REFERENCES installations ON DELETE CASCADE,
	name         TEXT NOT NULL,
	kind         TEXT NOT NULL CHECK (kind IN ('auth', 'setting')),
	value        TEXT NOT NULL CHECK (kind = 'setting' OR value LIKE 'file:/%'),
	PRIMARY KEY (installation, name)
);

CREATE TABLE states (
	installation TEXT NOT NULL PRIMARY KEY REFERENCES installations ON DELETE CASCADE,
	content      BYTEA NOT NULL
);

-- Only open agent-runs are here; the audit has the ended ones.
CREATE TABLE agent_runs (
	name         TEXT NOT NULL,
	installation TEXT NOT NULL REFERENCES installations,
	started      TEXT NOT NULL,
	PRIMARY KEY (installation, name)
);

CREATE TABLE audit (
	sequence   BIGINT NOT NULL PRIMARY KEY,
	at         TEXT NOT NULL,
	actor      TEXT NOT NULL,
	action     TEXT NOT NULL,
	workspace  TEXT NOT NULL,
	subject    TEXT NOT NULL,
	before_json TEXT NOT NULL,
	after_json TEXT NOT NULL,
	errors_json TEXT NOT NULL,
	outcome    TEXT NOT NULL CHECK (outcome IN ('applied', 'refused'))
);
