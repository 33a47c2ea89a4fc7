package runner

func (r *run) reportDiscarded() {}
