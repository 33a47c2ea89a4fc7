package runner

type keptChanges struct{}

func (r *run) prepareToKeep() error { return nil }

func (r *run) reportChanges() {}
