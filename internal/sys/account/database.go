package account

import "os/user"

// database is the host's users and groups. One that does not exist is nil, with no error.
type database interface {
	userByName(name string) (*user.User, error)
	userByID(uid string) (*user.User, error)
	groupByName(name string) (*user.Group, error)
	// groupIDs returns the groups that list the user as a member, and may repeat one.
	groupIDs(name, gid string) ([]string, error)
}

func hostDatabase() database {
	if hasNameService {
		return libc{}
	}
	return getent{}
}

// libc asks the C library. That reports an unreachable directory in many ways, so each failure counts as no entry.
type libc struct{}

func (libc) userByName(name string) (*user.User, error)   { return orNone(user.Lookup(name)) }
func (libc) userByID(uid string) (*user.User, error)      { return orNone(user.LookupId(uid)) }
func (libc) groupByName(name string) (*user.Group, error) { return orNone(user.LookupGroup(name)) }

func (libc) groupIDs(name, gid string) ([]string, error) {
	return orNone((&user.User{Username: name, Gid: gid}).GroupIds())
}

func orNone[T any](found T, _ error) (T, error) { return found, nil }
