CREATE TRIGGER audit_no_update BEFORE UPDATE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit is append-only'); END;

CREATE TRIGGER audit_no_delete BEFORE DELETE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit is append-only'); END;

CREATE TRIGGER packages_no_update BEFORE UPDATE OF ref, manifest ON packages
BEGIN SELECT RAISE(ABORT, 'a package is immutable'); END;

CREATE TRIGGER package_files_no_update BEFORE UPDATE ON package_files
BEGIN SELECT RAISE(ABORT, 'a package is immutable'); END;
