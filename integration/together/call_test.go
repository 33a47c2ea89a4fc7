//go:build integration

package together

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/story"
)

type object = harness.Object

// trial is one combination, set up and ready to be called.
type trial struct {
	*harness.Host
	combination
	*world
	owner  int // the user who calls postern
	sites  *story.Sites
	server *harness.Server
	fields object // of a request to the server, each of which is also a flag
}

func newTrial(h *harness.Host, w *world, c combination) *trial {
	t := &trial{Host: h, combination: c, world: w, owner: harness.Someone, fields: object{}}
	switch {
	case c.has(underSudo):
		h.UnderSudo()
	case c.has(withoutRoot):
		h.WithoutRoot()
	default:
		t.owner = 0
	}
	h.ShareImages()
	h.SetStore(h.Path("store.db"))
	h.Env = append(h.Env, "POSTERN_LOG="+h.Path("runs.jsonl"))
	h.Exec("install", "-D", "-t", "work", w.probe).Exits(0)
	h.Write("work/job.sh", h.Read(w.job))
	h.Must(os.Chown(h.Path("work"), t.owner, t.owner))

	token := story.Token
	if c.has(noToken) {
		token = ""
	}
	var err error
	t.sites, err = story.OpenSites(harness.Lab, token)
	h.Must(err)
	h.Cleanup(t.sites.Close)

	if c.has(installed) {
		t.install()
	} else {
		t.writePolicy()
	}
	t.chooseFlags()
	if c.has(served) {
		socket := h.Path("api.sock")
		t.server = h.ServerFrom(socket, h.Command(harness.WithDescriptor(harness.Lab.Postern, "serve", "--socket", socket, "--prepare", "1")...))
		h.Eventually(func() error {
			if t.server.Metric("postern_prepared_sandboxes") == 0 {
				return fmt.Errorf("no sandbox is prepared: %s", h.Read(t.server.Log))
			}
			return nil
		})
	}
	return t
}

// basePolicy is what a policy and a package's manifest say in the same way.
func (t *trial) basePolicy() object {
	forge, registry := object{"host": story.Forge}, object{"host": story.Registry}
	if t.has(withRules) {
		forge["git"], registry["http"] = object{"repo": "acme/app", "push": "refs/heads/agent/**"}, "read-only"
	}
	policy := object{"network": object{"grants": []object{forge, registry}}}
	if t.has(ownLimits) {
		policy["limits"] = object{"timeout": "10m", "scratch": "8MiB", "maxOutput": "32KiB"}
	} else if t.has(cgroupLimits) {
		policy["limits"] = object{"memory": "64MiB", "pids": 32, "cpus": 0.9}
	}
	return policy
}

func (t *trial) secrets() []any {
	if t.has(maskedToken) {
		return []any{"GH_TOKEN"}
	} else if t.has(outsideToken) {
		return []any{object{"name": "GH_TOKEN", "hosts": []string{story.Forge}}}
	}
	return []any{}
}

func (t *trial) access() string {
	if t.has(written) {
		return "write"
	}
	return "overlay"
}

func (t *trial) writePolicy() {
	policy := t.basePolicy()
	policy["secrets"] = t.secrets()
	policy["filesystem"] = object{t.access(): []object{{"path": "work", "at": "/work"}}, "workdir": "/work"}
	if t.has(inImage) {
		policy["image"] = t.image
	}
	t.fields["policy"] = policy
}

func (t *trial) install() {
	manifest := object{"policy": t.basePolicy(), "auth": t.secrets(), "mounts": object{"work": object{"at": "/work", "access": t.access()}}}
	if t.has(inImage) {
		manifest["image"] = t.image
	}
	var yaml strings.Builder
	for _, key := range slices.Sorted(maps.Keys(manifest)) {
		fmt.Fprintf(&yaml, "%s: %s\n", key, t.json(manifest[key]))
	}
	var flags []string
	if !t.has(noToken) {
		flags = []string{"--auth", "GH_TOKEN=file:" + t.Write("token", story.Token)}
	}
	t.Install(yaml.String(), flags...)
	t.fields["installation"], t.fields["bind"] = harness.Installation, object{"work": t.Path("work")}
}

func (t *trial) chooseFlags() {
	for one, field := range map[choice][2]string{
		inImage:     {"pull", "always"},
		inRootfs:    {"rootfs", t.rootfs[t.owner]},
		overlayKept: {"keepChanges", t.Path("kept")},
		proxied:     {"upstreamProxy", t.proxy},
	} {
		if t.has(one) {
			t.fields[field[0]] = field[1]
		}
	}
}

// call runs a command through the server or `postern run`. The caller always has the token, and leaks a descriptor.
func (t *trial) call(argv ...string) harness.Result {
	t.Helper()
	if t.has(served) {
		request := object{"args": argv, "cwd": t.Dir, "environ": object{"GH_TOKEN": story.Token}}
		maps.Copy(request, t.fields)
		return t.server.Run(request)
	}
	flags := "--json"
	for name, value := range t.fields {
		switch name {
		case "policy":
			value = t.Write("policy.json", t.json(value))
		case "bind":
			value = "work=work"
		}
		flags += fmt.Sprintf(" --%s %s", strings.ToLower(regexp.MustCompile(`[A-Z]`).ReplaceAllString(name, "-$0")), value)
	}
	return t.ExecRun(harness.WithDescriptor(append([]string{"env", "GH_TOKEN=" + story.Token}, harness.RunArgv(flags, argv)...)...)...)
}

func (t *trial) json(value any) string {
	data, err := json.Marshal(value)
	t.Must(err)
	return string(data)
}
