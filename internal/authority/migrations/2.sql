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

-- Denials and calls.

CREATE INDEX audit_by_workspace ON audit (workspace, sequence);
