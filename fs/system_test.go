package fs

import (
	iofs "io/fs"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
)

func TestSystemData(t *testing.T) {
	usual, _ := Plan(hostWith(), request())
	const status = "var/lib/dpkg/status"
	for name, c := range map[string]struct{ host, request, want []string }{
		"Debian": {
			[]string{status, "var/lib/apt/lists/x", "var/lib/mysql/x"}, nil, []string{"system /var/lib/apt", "system /var/lib/dpkg"},
		},
		"openSUSE": {
			[]string{"var/lib/ca-certificates/pem/x", "var/lib/rpm -> ../../usr/lib/sysimage/rpm", "usr/lib/sysimage/rpm/x"}, nil,
			[]string{"system /var/lib/ca-certificates", "link /var/lib/rpm -> ../../usr/lib/sysimage/rpm"},
		},
		"NixOS": {
			[]string{
				"nix/store/a-system/sw/bin/ls", "nix/var/nix/daemon-socket/socket", "run/current-system -> /nix/store/a-system",
				"nix/var/nix/profiles/system -> system-1-link", "nix/var/nix/profiles/system-1-link -> /nix/store/a-system",
			}, nil,
			[]string{
				"system /nix/store", "link /nix/var/nix/profiles/system -> system-1-link",
				"link /nix/var/nix/profiles/system-1-link -> /nix/store/a-system", "link /run/current-system -> /nix/store/a-system",
			},
		},
		"the processors alone": {
			[]string{"sys/devices/system/cpu/online", "sys/class/net/eth0/address"}, nil, []string{"system /sys/devices/system/cpu"},
		},
		"a link in /etc exposes nothing":        {[]string{"etc/ssl/certs -> /srv/keys", "srv/keys/x"}, nil, nil},
		"nor does one in a listed place":        {[]string{"var/lib/rpm -> /srv", "run/current-system -> /srv", "srv/x"}, nil, nil},
		"nor does one on the way":               {[]string{"var/lib -> /srv", "srv/dpkg/x"}, nil, nil},
		"a hidden folder hides the data in it":  {[]string{status}, []string{"hide /var"}, nil},
		"the data itself can be hidden":         {[]string{status}, []string{"hide /var/lib/dpkg"}, nil},
		"a named folder decides about its data": {[]string{status}, []string{"w /var/lib"}, []string{"named /var/lib rw"}},
		"so does a moved one":                   {[]string{status}, []string{"r /w at /var/lib"}, []string{"named /var/lib"}},
		"a part can be hidden": {
			[]string{status}, []string{"hide /" + status}, []string{"system /var/lib/dpkg", "hidden /" + status},
		},
	} {
		t.Run(name, func(t *testing.T) {
			layout, problems := Plan(hostWith(c.host...), request(c.request...))
			if problems != nil {
				t.Fatal(problems)
			}
			var more []Step
			for _, step := range layout.Steps {
				if !slices.Contains(usual.Steps, step) {
					more = append(more, step)
				}
			}
			if diff := cmp.Diff(c.want, describe(more)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

// The stage may be another user, and failing to open the folder would refuse every run.
func TestSystemDataInAPrivateFolderIsLeftOut(t *testing.T) {
	host := hostWith("var/lib/dpkg/status")
	host["var/lib"] = &fstest.MapFile{Mode: iofs.ModeDir | 0o700}
	if layout, _ := Plan(host, request()); layout.Shows("/var/lib/dpkg") {
		t.Error("it is shown")
	}
}
