// Package policy says what a command is allowed to do. It is pure: it opens no
// file and sends no packet.
//
// [Admit] checks files, flags and typed entries, and makes a [Policy] of them.
// [Network.Decide] answers for one name, address and port. [Network.Spans] and
// [Network.Learn] give the same answers as ranges, for a packet filter. The
// verdict on a connection, which may show several names, combines such answers.
package policy

import "time"

// Policy is an admitted policy, with its defaults filled in.
type Policy struct {
	Network    *Network
	Filesystem Filesystem
	// Image names the container image that is the root, in its full form. A path in it is as [Path.Name].
	Image string
	// Rootfs is a folder that is the root, if it has a Name. A policy has at most one of the two.
	Rootfs Path
	// With names toolchains to show as the caller has them.
	With []string
	// Permit names what the syscall filter would otherwise refuse: "user-namespaces" or "perf".
	Permit []string
	// Env holds PREFIX* or NAME, to pass the caller's variable, or NAME=VALUE.
	Env []string
	// Secrets names variables that are passed, and masked in the output.
	Secrets []string
	// OptionalSecrets are those of Secrets that are skipped if they are unset or empty.
	OptionalSecrets []string
	// Credentials are those of Secrets that have hosts. The command gets only a placeholder for them.
	Credentials []Credential
	// User is USER[:GROUP], or empty for the invoking user.
	User   string
	Limits Limits
}

// Filesystem names what is visible beyond the system folders.
type Filesystem struct {
	// A name in Read or Hide can also be a pattern.
	Read, Write, Hide []Path
	// Overlay has folders that the command can change while the host's copy stays as it is.
	Overlay []Path
	// Workdir has an empty Name when the policy names no working folder.
	Workdir Path
}

// Path is a path in a policy, with the place that named it.
type Path struct {
	// Name is absolute, or is "~" or starts with "~/": whose home that is
	// becomes known only when the command is about to run.
	Name string
	At   Place
	// Target, if set, is where the path is shown. It has the same form as Name.
	Target string
	// Optional skips the path if it is missing.
	Optional bool
}

// Limits bounds a run. Sizes are in bytes. Zero means no limit, with two
// exceptions: a zero Grace means no wait, and a zero Scratch leaves almost no
// room for temporary files. [Admit] gives both a default.
type Limits struct {
	Timeout   time.Duration
	Grace     time.Duration
	Memory    int64
	CPUs      float64
	Pids      int64
	MaxOutput int64
	Scratch   int64
}
