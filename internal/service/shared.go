package service

import (
	"fmt"

	"github.com/postern/postern/internal/authority"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/image"
	"github.com/postern/postern/internal/network/relay"
	"github.com/postern/postern/internal/runs/registry"
	"github.com/postern/postern/policy"
)

// This file is for a front end that makes many calls in one process.

// NewRunID returns a random name for a call.
func NewRunID() string { return registry.NewID() }

// ShareDescriptors has each later run of this process size its limits on traffic for n descriptors.
func ShareDescriptors(n int) { relay.ShareDescriptors(n) }

// IsStoreURL reports whether a store's location is a database's URL, and not a path.
func IsStoreURL(location string) bool { return authority.IsURL(location) }

// NamesPath reports whether a variable of the caller's gives the path of its store, its log or its image cache.
func NamesPath(variable, value string) bool {
	return variable == image.Variable || variable == "POSTERN_STORE" && !IsStoreURL(value) || variable == "POSTERN_LOG" && value != systemLog
}

// checkCapture refuses a policy that would have more output kept in memory than the front end allows.
func (c Call) checkCapture(admitted *policy.Policy) []policy.Problem {
	if !c.Capture || c.MaxCapture == 0 || admitted == nil || admitted.Limits.MaxOutput <= c.MaxCapture {
		return nil
	}
	return []policy.Problem{{
		Code:    code.TooLarge,
		Message: fmt.Sprintf("maxOutput is %d bytes, and at most %d of each stream can be captured", admitted.Limits.MaxOutput, c.MaxCapture),
		Hint:    "lower it, or have the output streamed",
	}}
}
