CREATE TRIGGER files_no_update BEFORE UPDATE ON files
BEGIN SELECT RAISE(ABORT, 'a package is immutable'); END;

CREATE TRIGGER file_pieces_no_update BEFORE UPDATE ON file_pieces
BEGIN SELECT RAISE(ABORT, 'a package is immutable'); END;

CREATE TRIGGER package_entries_no_update BEFORE UPDATE ON package_entries
BEGIN SELECT RAISE(ABORT, 'a package is immutable'); END;
