//go:build integration

package images

import (
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// buildRepository makes a package with what an installation needs root for: a setuid
// program, a read-only file, another user's folder, and a script that adds a user.
const buildRepository = `
mkdir -p p/DEBIAN p/usr/bin p/etc p/var/lib/greeter p/var/cache/greeter repository
printf 'Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: Lab <lab@apt.example>\nDescription: greets\n' >p/DEBIAN/control
printf '#!/bin/sh\ncat /etc/greeting /var/lib/greeter/state\n' >p/usr/bin/greet
echo hello >p/etc/greeting
cat >p/DEBIAN/postinst <<'END'
#!/bin/sh -e
adduser --quiet --system --group --home /var/lib/greeter greeter
chown -R greeter:greeter /var/lib/greeter
install -d -o greeter -g adm -m 2750 /var/log/greeter
echo configured >/var/lib/greeter/state
END
chmod -R go+rX p; chmod 755 p/DEBIAN/postinst; chmod 4755 p/usr/bin/greet; chmod 440 p/etc/greeting; chown 33:33 p/var/cache/greeter
dpkg-deb -Znone --build p repository/greeter.deb
cd repository
sum() { sha256sum <"$1" | cut -d' ' -f1; }
{ cat ../p/DEBIAN/control; echo "Filename: greeter.deb"; echo "Size: $(wc -c <greeter.deb)"; echo "SHA256: $(sum greeter.deb)"; } >Packages
printf 'Date: %s\nSHA256:\n %s %s Packages\n' "$(date -Ru -d yesterday)" "$(sum Packages)" "$(wc -c <Packages)" >Release
`

func TestAptInstallsAsRootAndLeavesNothing(t *testing.T) {
	build, host := harness.New(t), harness.NewID()
	build.Exec("sh", "-ec", buildRepository).Exits(0)
	harness.Lab.Web.Handle("/"+host+"/", http.StripPrefix("/"+host, http.FileServer(http.Dir(build.Path("repository")))))
	install := `echo 'deb [trusted=yes] http://web.example/` + host + ` ./' >/etc/apt/sources.list
apt-get update; apt-get install -y greeter; greet; id -un greeter; stat -c '%a %U' /usr/bin/greet; grep CapPrm /proc/self/status`

	harness.EachCaller(t, func(h *harness.Host) {
		flags := h.Debian() + " --user root --allow web.example"
		out := h.Sh(flags, install)
		out.Exits(0).Says("hello\nconfigured\ngreeter\n755 root\nCapPrm:\t0000000000000000\n")
		out.Expect(!strings.Contains(out.Err, "W: ") && !strings.Contains(out.Err, "E: "), "no complaint from apt")
		out.Warns("SYSCALL_REFUSED", "changed no owner").Warns("SYSCALL_REFUSED", "setuid").
			Expect(len(out.Warnings) == 2, "one warning of each kind, got %v", out.Warnings)
		h.Sh(flags, "test ! -e /usr/bin/greet; ! id greeter && ! dpkg -s greeter").Exits(0)
	})
}

func TestRootWithoutRootIsTheCallerOnTheHost(t *testing.T) {
	h := harness.New(t)
	h.WithoutRoot()
	h.Exec("mkdir", "out").Exits(0)
	image := h.Image(h.Static())
	h.Sh(image+" --user root --mount out:/out:rw", "id -u; id -g; test ! -e /etc/apt; touch /out/made; chmod 4755 /out/made; chown 7:7 /out/made").
		Exits(0).Prints("0\n0\n")
	h.Exec("stat", "-c", "%u %g %a", "out/made").Prints("4242 4242 755\n")
	h.Run(image+" --user 7", "true").Refused("HOST_UNSUPPORTED")
	h.Run("--user root", "true").Refused("HOST_UNSUPPORTED")
}
