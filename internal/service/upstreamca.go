package service

import (
	"fmt"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/network/trust"
	"github.com/postern/postern/policy"
)

// readUpstreamCA returns the certificates in these files as PEM, or nil for no files.
func (s *Service) readUpstreamCA(names []string) (all []byte, _ error) {
	for _, name := range names {
		source, err := s.readUpTo(name, trust.MaxFileSize+1)
		if err != nil {
			return nil, err
		}
		certificates, err := trust.Parse(source.Data)
		if err != nil {
			return nil, policy.Problem{
				Place: policy.Place{Flag: "--upstream-ca"}, Code: code.InvalidValue,
				Message: fmt.Sprintf("%s cannot be used: %v", name, err),
				Hint:    "give certificates in PEM format; to convert one from DER: openssl x509 -inform der -in FILE",
			}
		}
		all = append(all, trust.Encode(certificates...)...)
	}
	return all, nil
}

// inputFiles returns the files that decide what a call may do, and that it must not change.
func (s *Service) inputFiles(call Call) []string {
	return append(s.policyFiles(call.Policy), s.regularFiles(call.UpstreamCA...)...)
}
