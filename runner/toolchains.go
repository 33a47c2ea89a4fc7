package runner

type toolchains struct {
	// files are created in the sandbox's own folders, by their paths inside.
	files map[string][]byte
}

func (r *run) findToolchains() error { return nil }
