package main

import (
	"strings"

	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/policy"
)

// scanFlags finds the flags that say where errors go, in a command line that
// could not be parsed.
func scanFlags(args []string) *runFlags {
	found := &runFlags{}
	for n, arg := range args {
		name, value, hasValue := strings.Cut(arg, "=")
		if !hasValue && n+1 < len(args) && !strings.HasPrefix(args[n+1], "-") {
			value = args[n+1]
		}
		switch name {
		case "--":
			found.Args = args[n+1 : min(n+2, len(args))] // an argument may hold a secret that a bad flag names
			return found
		case "--json":
			found.json = !hasValue || value == "true"
		case "--name":
			found.Name = value
		case "--label":
			found.Labels = append(found.Labels, value)
		case "--secret": // so that the labels are masked
			found.Policy.Flags = append(found.Policy.Flags, policy.Flag{Name: "secret", Value: value})
		case "-e", "--env":
			found.Policy.Flags = append(found.Policy.Flags, policy.Flag{Name: "env", Value: value})
		case "--installation":
			found.Installation = value
		case "--agent-run":
			found.AgentRun = value
		case "--actor":
			found.Store.Actor = value
		case "--result":
			found.ResultFile = value
		case "--log":
			found.Log = value
		case "--events":
			found.EventsFile = value
		case "-p", "--policy", "--ceiling":
			found.Policy.Ceilings = append(found.Policy.Ceilings, value) // so that --result cannot overwrite it
		}
	}
	// Without "--", these may be the command's own arguments.
	return &runFlags{json: found.json, Call: service.Call{Name: found.Name}}
}
