package service

import (
	"github.com/postern/postern/internal/authoring/explain"
	"github.com/postern/postern/policy"
)

// DecryptionCause is a rule or a credential, with the host that is decrypted for it.
type DecryptionCause = explain.Cause

// Decrypted lists the rules and credentials of a valid policy.
func (a Admission) Decrypted() []DecryptionCause { return explain.Decrypted(a.Policy) }

// DecryptedIn lists the rules and credentials of a live run's policy. Other runs do not give their policy.
func DecryptedIn(r RunInfo) []DecryptionCause {
	if r.Snapshot == nil || r.Policy == nil {
		return nil
	}
	admitted, _ := policy.Admit(policy.Input{File: &policy.Source{Dir: "/", Data: r.Policy}})
	if admitted == nil {
		return nil
	}
	return explain.Decrypted(admitted)
}
