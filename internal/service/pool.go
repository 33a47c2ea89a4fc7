package service

import "github.com/postern/postern/runner"

// NewPool keeps size sandboxes prepared for the caller's calls that name it. It has to be closed.
func (s *Service) NewPool(size int) (*runner.Pool, error) {
	var call runner.Call
	if err := s.setCaller(&call); err != nil {
		return nil, err
	}
	return runner.NewPool(size, call.Caller), nil
}
