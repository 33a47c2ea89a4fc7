// Package code lists the codes of errors and warnings. Programs act on them, so
// none ever changes, and the manual names each one.
package code

// Errors in what a user wrote.
const (
	Syntax         = "SYNTAX"
	UnknownField   = "UNKNOWN_FIELD"
	Required       = "REQUIRED"
	InvalidValue   = "INVALID_VALUE"
	InvalidRange   = "INVALID_RANGE"
	MinItems       = "MIN_ITEMS"
	DuplicateID    = "DUPLICATE_ID"
	TooLarge       = "TOO_LARGE"
	OutsideCeiling = "OUTSIDE_CEILING"
)

// Errors of a call, or of the host that it runs on.
const (
	NameInUse       = "NAME_IN_USE"
	NotFound        = "NOT_FOUND"
	PathNotFound    = "PATH_NOT_FOUND"
	HostUnsupported = "HOST_UNSUPPORTED"
	Cancelled       = "CANCELLED"
)

// Errors of the store and its installations.
const (
	NotAdmin         = "NOT_ADMIN"
	NotOperator      = "NOT_OPERATOR"
	Disabled         = "DISABLED"
	NotEligible      = "NOT_ELIGIBLE"
	InUse            = "IN_USE"
	Frozen           = "FROZEN"
	VersionConflict  = "VERSION_CONFLICT"
	AuthMismatch     = "AUTH_MISMATCH"
	InvalidInput     = "INVALID_INPUT"
	DigestMismatch   = "DIGEST_MISMATCH"
	StoreUnavailable = "STORE_UNAVAILABLE"
	NotRecorded      = "NOT_RECORDED"
	OutcomeUnknown   = "OUTCOME_UNKNOWN"
	LeaseLost        = "LEASE_LOST"
)

// Warnings. HostUnsupported can be one too.
const (
	NotEnforced   = "NOT_ENFORCED"
	PublicSuffix  = "PUBLIC_SUFFIX"
	UnsetVariable = "UNSET_VARIABLE"
	ShortSecret   = "SHORT_SECRET"
	OutOfMemory   = "OUT_OF_MEMORY"
	InputLost     = "INPUT_LOST"
	OutputLost    = "OUTPUT_LOST"
	UploadCut     = "UPLOAD_CUT"
	StateNotSaved = "STATE_NOT_SAVED"
	StateKept     = "STATE_KEPT"
	StateTooLarge = "STATE_TOO_LARGE"
	Cleanup       = "CLEANUP"
)

// Warnings about files and system calls.
const (
	WorkdirNotVisible = "WORKDIR_NOT_VISIBLE"
	WritesDiscarded   = "WRITES_DISCARDED"
	ProgramDiffers    = "PROGRAM_DIFFERS"
	HiddenFromGit     = "HIDDEN_FROM_GIT"
	ScratchFull       = "SCRATCH_FULL"
	SyscallRefused    = "SYSCALL_REFUSED"
)

// ServerNotVerified is the warning for a server of a decrypted connection whose certificate postern did not accept.
const ServerNotVerified = "SERVER_NOT_VERIFIED"

// Warnings about secrets that have hosts.
const (
	SecretNotSent  = "SECRET_NOT_SENT"
	AnswerWithheld = "ANSWER_WITHHELD"
)

// Conflict is the error of `postern apply` for a file that has changed on the host.
const Conflict = "CONFLICT"

// OwnerNotKept is the warning of `postern apply` for a file whose owner or group the caller may not set.
const OwnerNotKept = "OWNER_NOT_KEPT"

// Errors of an image's source. DigestMismatch can be one too.
const (
	ImageNotFound    = "IMAGE_NOT_FOUND"
	ImageUnavailable = "IMAGE_UNAVAILABLE"
)

// Errors of the server.
const (
	Busy      = "BUSY"
	Forbidden = "FORBIDDEN"
)
