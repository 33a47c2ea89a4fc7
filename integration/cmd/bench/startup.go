package main

import (
	"fmt"

	"github.com/postern/postern/integration/internal/lab"
)

// startup times each sandbox's whole process around /bin/true.
func startup(l *lab.Lab) ([]row, error) {
	runc, err := runcArgv(l, "/bin/true")
	if err != nil {
		return nil, err
	}
	ms, err := takeTurns(*rounds,
		wholeProcess(posternArgv(l, "/bin/true")...),
		wholeProcess(runc...),
		wholeProcess(bubblewrapArgv("/bin/true")...))
	if err != nil {
		return nil, err
	}
	against := func(i int) string { return fmt.Sprintf("postern takes %.2f times this", ms[0]/ms[i]) }
	return []row{
		{"postern, three grants", ms[0], "ms", fmt.Sprintf("medians of %d, taking turns", *rounds)},
		{"runc, no network", ms[1], "ms", against(1)},
		{"bubblewrap, no network", ms[2], "ms", against(2)},
	}, nil
}
