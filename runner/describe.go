package runner

import (
	"cmp"
	"os"
	"slices"

	"github.com/postern/postern/internal/runs/control"
	"github.com/postern/postern/internal/sandbox/output"
	"github.com/postern/postern/internal/text/label"
)

// startedLayout has a fixed width, so that times sort as text.
const startedLayout = "2006-01-02T15:04:05.000Z"

// redescribe changes a copy of the description, which other goroutines read.
func (r *run) redescribe(change func(*control.Run)) {
	run := *r.live.description.Load()
	change(&run)
	r.live.description.Store(&run)
}

// describeCaller notes what the call says of who makes it.
func (r *run) describeCaller() {
	r.redescribe(func(run *control.Run) {
		run.Installation, run.Ref = cmp.Or(r.Installation, run.Installation), cmp.Or(r.Ref, run.Ref)
		run.Actor, run.AgentRun = cmp.Or(r.Actor, run.Actor), cmp.Or(r.AgentRun, run.AgentRun)
		if r.Caller != nil {
			run.User = r.Caller.Name
		}
	})
}

// describeLabels needs the complete call. It finds the secrets by itself, as a
// run can be refused before it reads its variables.
func (r *run) describeLabels() {
	if len(r.Labels) == 0 || label.Check(r.Labels) != nil {
		return
	}
	secrets, environ := output.NewSecrets(nil), r.Environ
	if environ == nil && r.Caller == nil {
		environ = os.Environ()
	}
	if r.Policy != nil {
		secrets = output.SecretsAmong(slices.Concat(environ, r.Policy.Env), r.Policy.Secrets)
	}
	r.redescribe(func(run *control.Run) { run.Labels = label.Masked(r.Labels, secrets.Text) })
}

func (r *run) describeCommandLine() {
	r.redescribe(func(run *control.Run) {
		run.User, run.Labels = r.who.Name, label.Masked(r.Labels, r.secrets.Text)
		for _, arg := range r.Args {
			run.Command = append(run.Command, r.secrets.Text(arg))
		}
	})
}

// describedBy returns r with what says whose run it is.
func (r Result) describedBy(run control.Run) Result {
	r.Started, r.User, r.Labels = run.Started.Format(startedLayout), run.User, run.Labels
	r.Image = run.Image
	r.Installation, r.Ref, r.Actor, r.AgentRun = run.Installation, run.Ref, run.Actor, run.AgentRun
	return r
}
