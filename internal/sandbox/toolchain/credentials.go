package toolchain

import (
	"path"
	"slices"
	"strings"
)

// credentialsAtHome are the places in a home folder where programs keep credentials.
const credentialsAtHome = `.ssh .gnupg .aws .azure .kube .docker .oci .netrc .git-credentials .npmrc .yarnrc .yarnrc.yml
	.pypirc .pip .condarc .pgpass .my.cnf .vault-token .terraformrc .terraform.d .password-store .pki .mozilla .boto .s3cfg
	.cargo/credentials .cargo/credentials.toml .m2/settings.xml .m2/settings-security.xml .gradle/gradle.properties
	.gem/credentials .composer/auth.json .bash_history .zsh_history .claude .claude.json .codex
	.config/gh .config/glab-cli .config/hub .config/gcloud .config/git/credentials .config/pip .config/pypoetry .config/containers
	.config/rclone .config/sops .config/op .config/helm .config/google-chrome .config/chromium
	.cache/huggingface/token .local/share/keyrings .local/share/python_keyring`

// credentialsOfTheSystem are such places outside the home folders.
const credentialsOfTheSystem = `/etc/shadow /etc/gshadow /etc/ssh /etc/ssl/private /etc/kubernetes /run/secrets /var/run/secrets`

// credentialNames match the files and folders that hold credentials wherever they are.
const credentialNames = `.env .env.* .envrc .ssh .gnupg .aws .kube .netrc .git-credentials .npmrc .pypirc .pgpass
	id_rsa id_ecdsa id_ed25519 *.key *.p12 *.pfx credentials credentials.json credentials.toml`

// HoldsCredentials reports whether name is a place where credentials are kept, is inside one,
// or is a folder above one of those in home or in the system. Both paths are absolute and clean.
func HoldsCredentials(home, name string) bool {
	places := strings.Fields(credentialsOfTheSystem)
	for place := range strings.FieldsSeq(credentialsAtHome) {
		places = append(places, path.Join(home, place))
	}
	if within(name, places...) || slices.ContainsFunc(places, func(place string) bool { return within(place, name) }) {
		return true
	}
	for pattern := range strings.FieldsSeq(credentialNames) {
		matches, _ := path.Match(pattern, path.Base(name))
		// A folder named .env is usually a venv.
		if matches || pattern != ".env" && pattern[0] == '.' && strings.Contains(name, "/"+pattern+"/") {
			return true
		}
	}
	return false
}
