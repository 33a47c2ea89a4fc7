package story

const policy = `network:
  grants:
    - host: forge.example
      git: [{repo: acme/app, push: ["refs/heads/agent/**"]}]
    - host: packages.example
      http: read-only
secrets: [{name: GH_TOKEN, hosts: [forge.example]}]
env: [GIT_AUTHOR_NAME=Agent, GIT_COMMITTER_NAME=Agent, EMAIL=agent@forge.example]
`

// A step is one command line. It must print each text in says, and fail just if refused is set.
type step struct {
	comment, line string
	says          []string
	refused       bool
}

const (
	call = "postern run -p ../agent.yaml "

	secondRepository = "git ls-remote https://forge.example/acme/payroll.git"
	mainBranch       = "git push -q origin HEAD:main"
	upload           = "curl -fsS -T app.sh https://packages.example/greet.tgz"
	unlistedHost     = "curl -sS https://other.example"
)

var steps = []step{
	{comment: "The agent may fetch one repository, push its own branches, and download packages.",
		line: "cat ../agent.yaml"},
	{comment: "The host's token is " + Token + ". The agent gets a placeholder.",
		line: call + "-- printenv GH_TOKEN", says: []string{"ghp_"}},
	{comment: "It clones a private repository. postern adds the token on the way.",
		line: call + "--write . -- git clone https://forge.example/acme/app.git ."},
	{comment: "It installs a package.",
		line: call + "--write . -- sh -c 'curl -fsS https://packages.example/greet.tgz | tar -xzv'", says: []string{"vendor/greet.sh"}},
	{comment: "It fixes a typo in an overlay, and tries the result.",
		line: call + "--overlay . --keep-changes ../kept -- sh -c 'sed -i s/Helo/Hello/ app.sh && sh app.sh'", says: []string{"Hello, world"}},
	{comment: "The host's copy has not changed.",
		line: "cat app.sh", says: []string{Broken}},
	{comment: "You review the change...",
		line: "postern diff ../kept", says: []string{"-" + Broken + "+" + Fixed}},
	{comment: "...and apply it.",
		line: "postern apply ../kept", says: []string{"modified", "/app.sh"}},
	{comment: "The agent pushes its branch.",
		line: call + `--write . -- sh -c 'git commit -qam "Fix a typo" && git push origin HEAD:agent/typo'`, says: []string{"[new branch]"}},

	{comment: "The token could push to main, but the agent cannot.",
		line: call + "--read . -- " + mainBranch, refused: true, says: []string{"denied", "refs/heads/main"}},
	{comment: "Nor can it read a second repository...",
		line: call + "--read . -- " + secondRepository, refused: true, says: []string{"denied", "acme/payroll"}},
	{comment: "...upload to the registry...",
		line: call + "--read . -- " + upload, refused: true, says: []string{"denied", "PUT"}},
	{comment: "...or reach a host that is not listed.",
		line: call + "--read . -- " + unlistedHost, refused: true, says: []string{"denied other.example"}},
	{comment: "$POSTERN_LOG has a line of JSON for each call. These are its denials.",
		line: `grep -o '"denied":\[{[^]]*]' "$POSTERN_LOG"`, says: []string{"refs/heads/main", "acme/payroll", "PUT", "other.example"}},
}

// control repeats the refused commands with plain grants. If it passes, only the policy stopped them.
var control = step{line: "postern run --allow forge.example --allow packages.example --allow other.example " +
	"--secret GH_TOKEN@forge.example --write . -- sh -ec '" + mainBranch + ";" + secondRepository + ";" + upload + ";" + unlistedHost + "'"}
