package runner

func (r *run) checkVisible() error { return nil }
