package service

import (
	"strings"

	"github.com/postern/postern/internal/authority"
)

// addBinds gives request the call's folders, by their absolute paths.
func (r *Run) addBinds(request *authority.Request) {
	request.Binds = map[string]string{}
	for name, dir := range r.call.Binds {
		if dir == "~" || strings.HasPrefix(dir, "~/") { // few shells expand it after NAME=
			dir = r.service.surroundings().Home + dir[1:]
		}
		dir, err := r.service.abs(dir)
		if err != nil {
			request.Problems = append(request.Problems, ProblemOf(err))
		}
		request.Binds[name] = dir
	}
}
