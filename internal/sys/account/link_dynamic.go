//go:build !osusergo

package account

// hasNameService says whether package os/user calls the C library, which loads the modules for LDAP, SSSD and the like.
const hasNameService = true
