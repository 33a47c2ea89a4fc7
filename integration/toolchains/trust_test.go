//go:build integration

package toolchains

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

func TestCargoTrustsTheRunsAuthority(t *testing.T) {
	u := newUser(t)
	u.write("project/.cargo/config.toml", `[source]
crates-io = { replace-with = "mirror" }
mirror = { registry = "https://index.crates.io/index.git" }
[net]
git-fetch-with-cli = true # the lab serves plain files
retry = 0
`)
	u.write("index/config.json", `{"dl": "https://{crate}.crates.io/{crate}.crate"}`)
	u.write("project/Cargo.toml", "[package]\nname = \"app\"\nversion = \"1.0.0\"\n[dependencies]\nstatic-crate = {package = \"static\", version = \"1\"}\nindex = \"1\"\n")
	u.write("project/src/main.rs", "")
	u.write("project/rules.yaml", "network: {grants: [GET https://static.crates.io/static.crate, index.crates.io]}")
	// Each crate comes from the host of its name, and only one of these has a rule.
	u.sh(`for name in static index; do
			mkdir -p $name-1.0.0/src index/${name:0:2}/${name:2:2}; touch $name-1.0.0/src/lib.rs
			printf '[package]\nname = "%s"\nversion = "1.0.0"\n' $name >$name-1.0.0/Cargo.toml
			tar -czf www/$name.crate $name-1.0.0
			printf '{"name": "%s", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "%.64s"}\n' \
				$name "$(sha256sum www/$name.crate)" >index/${name:0:2}/${name:2:2}/$name
		done
		cd index; git init -q; git add .; git -c user.name=a -c user.email=a@lab.example commit -qm index
		git update-server-info; mv .git ../www/index.git`)
	u.publish()
	u.eachCaller(nil, func(h *harness.Host) {
		h.Sh("-w . -p rules.yaml", "cargo fetch").Exits(0).Says("Downloaded static", "Downloaded index")
	})
}

// Since version 18, a JDK brings its roots in a PKCS #12 store without a password.
func TestAJDKAtHomeTrustsTheRunsAuthority(t *testing.T) {
	u := newUser(t)
	u.write("project/Fetch.java", `class Fetch { public static void main(String[] urls) throws Exception {
		for (String url : urls) java.net.URI.create(url).toURL().openStream().transferTo(System.out); } }`)
	u.write("project/rules.yaml", "network: {grants: [GET https://web.example/**, other.example]}")
	// Java finds its home by the real paths of its program and two libraries. postern recognises it by the file "release".
	u.sh(`system=$(dirname "$(dirname "$(readlink -f /usr/bin/javac)")")
		mkdir .jdks; cp -rs "$system" .jdks/own; cd .jdks/own
		for name in release bin/java lib/libjli.so lib/server/libjvm.so; do cp --remove-destination "$system/$name" $name; done
		rm lib/security/cacerts
		keytool -importcert -noprompt -file "$1" -keystore lib/security/cacerts -storetype PKCS12 \
			-J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE -J-Dkeystore.pkcs12.macAlgorithm=NONE
		javac ~/project/Fetch.java`, lab.CABundle)
	u.Env = []string{"HOME=" + u.home, "JAVA_HOME=", "PATH=" + u.home + "/.jdks/own/bin:" + systemPath}
	u.WithoutRoot()
	r := u.Sh("--with java -r . -p rules.yaml", "java Fetch https://web.example/ https://other.example/")
	r.Prints("hello from web.example\nhello from other.example").Expect(r.Err == "", "nothing on stderr")
}
