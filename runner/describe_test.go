//go:build integration

package runner

import "testing"

func TestAResultSaysWhoseRunItWas(t *testing.T) {
	for user, status := range map[string]Status{"root": Exited, "absent": Refused} {
		result := Run(t.Context(), Call{
			Args: []string{"true"}, Policy: admit(t, "secret=TOKEN", "user="+user), Environ: []string{"TOKEN=tok-5f1c9a"},
			Labels: map[string]string{"job": "7 tok-5f1c9a"}, Installation: "acme/tool", Ref: "ref", Actor: "bob", AgentRun: "night",
		})
		got := [...]string{result.User, result.Labels["job"], result.Installation, result.Ref, result.Actor, result.AgentRun}
		if result.Status != status || result.Started == "" || got != [...]string{"root", "7 [masked:TOKEN]", "acme/tool", "ref", "bob", "night"} {
			t.Errorf("as %s: got %+v", user, result)
		}
	}
	result := Run(t.Context(), Call{Args: []string{"true"}, Policy: admit(t), Labels: map[string]string{"a b": ""}})
	if result.Status != Refused || result.Labels != nil {
		t.Errorf("with a bad label: got %+v", result)
	}
}
