package runner

type syscallWatch struct{}

func (r *run) reportSyscalls() {}
