//go:build integration

package toolchains

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

func TestNpmTestThroughNvm(t *testing.T) {
	u := newUser(t)
	const prefix = ".nvm/versions/node/v20.1.0"
	u.install(u.sh(`dirname "$(dirname "$(readlink -f /usr/bin/npm)")"`), prefix+"/lib/node_modules/npm")
	u.write(".nvm/alias/default", "lts/iron\n")
	u.write(".nvm/alias/lts/iron", "v20.1.0\n")
	u.write(".npmrc", "registry=https://me:"+secret+"@packages.example/\r\n//packages.example/:_authToken="+secret+"\r\naudit=false\r\n")
	u.write(prefix+"/etc/npmrc", "//packages.example/:_authToken="+secret+"\n")
	u.write("package/package.json", `{"name": "greeter", "version": "1.0.0"}`)
	u.write("package/index.js", `console.log("hello from", process.execPath)`)
	u.write("www/greeter", `{"name": "greeter", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
		{"name": "greeter", "version": "1.0.0", "dist": {"tarball": "https://packages.example/greeter.tgz"}}}}`)
	u.write("project/package.json", `{"dependencies": {"greeter": "1"}, "scripts": {"test": "node -r greeter -e 0"}}`)
	u.sh(`tar -czf www/greeter.tgz package; mkdir -p .npm/_cacache $1/bin .nvm/versions/node/v22.0.0/{bin,lib/node_modules}
		cp /usr/bin/node $1/bin; ln -s ../lib/node_modules/npm/bin/npm-cli.js $1/bin/npm
		cp /bin/false .nvm/versions/node/v22.0.0/bin/node`, prefix)
	u.publish()
	u.eachCaller([]string{prefix + "/bin"}, func(h *harness.Host) {
		h.Env = append(h.Env, "NODE_EXTRA_CA_CERTS="+lab.CABundle)
		const script = "rm -rf node_modules package-lock.json; npm install --silent --fetch-retries 0; npm test --silent"
		h.Sh("--with node -w .", script).Denied("packages.example", "not-granted").Fails()
		h.Sh("--with node -w . -a packages.example", script).Prints("hello from " + u.home + "/" + prefix + "/bin/node")
		expectNoSecret(h, "--with node")
	})
}

// installPython makes a Python of the system's, with pytest and pip, in a folder at home.
func (u user) installPython(prefix string) {
	library := u.sh(`/usr/bin/python3 -c 'import os; print(os.path.dirname(os.__file__))'`)
	u.install(library, prefix+strings.TrimPrefix(library, "/usr"))
	u.sh(`mkdir -p $1/bin $1/lib/python3/dist-packages; cp /usr/bin/python3 $1/bin; ln -s python3 $1/bin/python
		cp -rL /usr/lib/python3/dist-packages/{*pytest,pluggy,iniconfig,packaging,py.py,py,attr,pygments} \
			$1/lib/python3/dist-packages || true # which of them pytest needs depends on its version
		printf '#!%s\nimport pytest\nraise SystemExit(pytest.console_main())\n' ~/$1/bin/python3 >$1/bin/pytest
		chmod +x $1/bin/pytest`, prefix)
	u.write("project/test_prefix.py",
		fmt.Sprintf("import sys\ndef test_prefix() -> None: assert sys.base_prefix == %q\n", u.home+"/"+prefix))
}

func TestPytestThroughPyenv(t *testing.T) {
	u := newUser(t)
	u.installPython(".pyenv/versions/3.99.1")
	u.write(".python-version", "3.99.1\n")
	u.write(".pyenv/shims/python3", "#!/bin/sh\nPYENV_ROOT="+u.home+`/.pyenv; exec "$PYENV_ROOT/versions/$PYENV_VERSION/bin/${0##*/}" "$@"`)
	u.sh("cd .pyenv/shims; chmod +x python3; cp python3 pytest")
	u.eachCaller([]string{".pyenv/shims"}, func(h *harness.Host) { h.Run("--with python -w .", "pytest").Exits(0).Says("1 passed") })
}

func TestPytestInACondaEnvironment(t *testing.T) {
	u := newUser(t)
	u.installPython("miniforge3")
	u.write("miniforge3/.condarc", "channels: [https://packages.example/t/"+secret+"]\n")
	u.sh("mkdir miniforge3/conda-meta")
	u.eachCaller([]string{"miniforge3/bin"}, func(h *harness.Host) {
		h.Sh("--with python -w .", `pytest; echo "in $CONDA_PREFIX"`).Exits(0).Says("1 passed", "in "+u.home+"/miniforge3")
		expectNoSecret(h, "--with python")
	})
}

func TestPipAndPytestInAVenv(t *testing.T) {
	u := newUser(t)
	u.installPython("pythons/3")
	u.write("wheel/greeter.py", "")
	u.write("wheel/greeter-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeter\nVersion: 1\n")
	u.write("wheel/greeter-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
	u.write("wheel/greeter-1.dist-info/RECORD", "")
	u.write("www/mirror/greeter/index.html", `<a href="/greeter-1-py3-none-any.whl">greeter</a>`)
	u.write(".config/pip/pip.conf", "[global]\nindex-url = https://me:"+secret+"@pypi.org/mirror\ncert = "+lab.CABundle+"\n")
	u.write("project/test_greeter.py", "import greeter\n")
	u.sh(`pythons/3/bin/python3 -m venv project/.venv; mkdir -p .cache/pip
		cp -r pythons/3/lib/python3/dist-packages/* project/.venv/lib/*/site-packages
		cd wheel; /usr/bin/python3 -m zipfile -c ../www/greeter-1-py3-none-any.whl *`)
	u.publish()
	u.eachCaller([]string{"project/.venv/bin"}, func(h *harness.Host) {
		h.Sh("--with python -w . -a preset:pypi", "pip install --force-reinstall greeter; python -m pytest").Exits(0).Says("1 passed")
		expectNoSecret(h, "--with python")
	})
}

func TestGoTestWithTheRaceDetector(t *testing.T) {
	u := newUser(t)
	root := strings.TrimSpace(u.Exec("go", "env", "GOROOT").Exits(0).Out)
	for _, dir := range []string{"/bin", "/pkg", "/src", "/lib"} {
		u.install(root+dir, "sdk/go1"+dir)
	}
	const versions = "www/mirror/lab.example/greeter/@v/v1.0.0"
	u.write("sdk/go1/VERSION", u.Read(root+"/VERSION"))
	u.write("lab.example/greeter@v1.0.0/greeter.go", "package greeter; const Text = `hello`")
	u.write(versions+".mod", "module lab.example/greeter\n")
	u.write(versions+".info", `{"Version": "v1.0.0"}`)
	u.write(".config/go/env", "GOPROXY=https://me:"+secret+"@proxy.golang.org/mirror\nGOSUMDB=off\nGOFLAGS=-mod=mod -vet=off\n")
	u.write("project/go.mod", "module app\ngo 1.21\nrequire lab.example/greeter v1.0.0\n")
	u.write("project/app_test.go", `package app; import ("testing"; "lab.example/greeter")
		func Test(t *testing.T) { t.Log(greeter.Text) }`)
	u.write("warm/go.mod", "module warm\ngo 1.21\n")
	u.write("warm/warm_test.go", `package warm`)
	u.sh(`mkdir -p go/pkg/mod
		/usr/bin/python3 -c 'import sys, zipfile; zipfile.ZipFile(sys.argv[1], "w").write(sys.argv[2])' $1.zip lab.example/*/greeter.go
		cd warm; ~/sdk/go1/bin/go test -race`, versions)
	u.publish()
	u.eachCaller([]string{"sdk/go1/bin"}, func(h *harness.Host) {
		r := h.Sh("--with go -w . -a preset:go", "go env GOROOT; go test -race -v -x")
		r.Exits(0).Says(u.home+"/sdk/go1", "hello", "PASS")
		r.Expect(!strings.Contains(r.Err, " -p runtime "), "the build cache was not used")
		expectNoSecret(h, "--with go")
	})
}

func TestCargoThroughRustup(t *testing.T) {
	u := newUser(t)
	u.write(".rustup/settings.toml", "default_toolchain = \"mine\"\nversion = \"12\"\n")
	u.write(".cargo/bin/rustup", "#!/bin/sh\n"+`exec "$RUSTUP_HOME/toolchains/mine/bin/${0##*/}" "$@"`)
	u.write(".cargo/credentials.toml", "[registry]\ntoken = \""+secret+"\"\n")
	u.write(".cargo/config.toml", `[source.crates-io]
replace-with = "mirror"
[source]
mirror = { registry = "https://me:`+secret+`@index.crates.io/index.git" }
[registries.mirror]
token = "`+secret+`"
[net]
git-fetch-with-cli = true # the lab serves plain files
`)
	u.write("greeter-1.0.0/Cargo.toml", "[package]\nname = \"greeter\"\nversion = \"1.0.0\"\n")
	u.write("greeter-1.0.0/src/lib.rs", `pub const TEXT: &str = "hello";`)
	u.write("index/config.json", `{"dl": "https://static.crates.io/{crate}.crate"}`)
	u.write("project/Cargo.toml", "[package]\nname = \"app\"\nversion = \"1.0.0\"\n[dependencies]\ngreeter = \"1\"\n")
	u.write("project/src/main.rs", `fn main() { println!("{} from {}", greeter::TEXT, env!("CARGO")) }`)
	u.sh(`mkdir -p rust/{bin,lib/rustlib} .rustup/toolchains .cargo/registry index/gr/ee; cp /usr/bin/{cargo,rustc} rust/bin
		ln -s /usr/lib/rustlib/* rust/lib/rustlib
		ln -s ~/rust .rustup/toolchains/mine; chmod +x .cargo/bin/rustup; ln -s rustup .cargo/bin/cargo; ln -s rustup .cargo/bin/rustc
		tar -czf www/greeter.crate greeter-1.0.0; cd index
		printf '{"name": "greeter", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "%.64s"}\n' \
			"$(sha256sum ../www/greeter.crate)" >gr/ee/greeter
		git init -q; git add .; git -c user.name=a -c user.email=a@lab.example commit -qm index
		git update-server-info; mv .git ../www/index.git`)
	u.publish()
	u.eachCaller([]string{".cargo/bin"}, func(h *harness.Host) {
		h.Sh("--with rust -w . -a preset:crates", "rm -rf target; cargo run -q").Prints("hello from " + u.home + "/rust/bin/cargo")
		expectNoSecret(h, "--with rust")
	})
}

func TestMavenAndJavacThroughSdkman(t *testing.T) {
	u := newUser(t)
	const java, maven = ".sdkman/candidates/java", ".sdkman/candidates/maven"
	u.install(u.sh(`dirname "$(dirname "$(readlink -f /usr/bin/javac)")"`), java+"/17")
	u.install("/usr/share/maven", maven+"/3")
	const parent = "<groupId>lab</groupId><artifactId>parent</artifactId><version>1</version>"
	u.write("www/lab/parent/1/parent-1.pom", "<project><modelVersion>4.0.0</modelVersion>"+parent+"<packaging>pom</packaging></project>")
	u.write("project/pom.xml",
		"<project><modelVersion>4.0.0</modelVersion><parent>"+parent+"</parent><artifactId>app</artifactId></project>")
	u.write("project/App.java", `class App {
		public static void main(String[] a) { System.out.println("in " + System.getProperty("java.home")); } }`)
	u.write(".m2/settings.xml", `<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
		<servers><server><id>lab</id><username>me</username><password>`+secret+`</password></server></servers>
		<mirrors><mirror><id>lab</id><mirrorOf>*</mirrorOf><url>http://packages.example/</url></mirror></mirrors></settings>`)
	u.sh("ln -s 17 $1/current; ln -s 3 $2/current; mkdir .m2/repository", java, maven)
	u.publish()
	u.eachCaller([]string{java + "/current/bin", maven + "/current/bin"}, func(h *harness.Host) {
		h.Sh("--with java -w . -a packages.example", "javac App.java; java App; mvn -B -V validate").Exits(0).
			Says("in "+u.home+"/"+java+"/17", "Maven home: "+u.home, "Downloaded from lab", "BUILD SUCCESS")
		expectNoSecret(h, "--with java")
	})
}
