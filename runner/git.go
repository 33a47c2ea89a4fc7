package runner

import (
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/postern/postern/policy"
)

// gitParameters is the variable through which git passes on its option -c. Unlike GIT_CONFIG_COUNT,
// it is not lost when a script sets that count, or drops the variables that have KEY in their names.
const gitParameters = "GIT_CONFIG_PARAMETERS"

// gitHelper answers git with a placeholder, which needs no quoting. Some of
// GitHub's tokens go with this user name, and other servers take any.
const gitHelper = `!f() { test "$1" != get || { echo username=x-access-token; echo password=%s; }; }; f`

// configureGit has git log in with a credential's placeholder, on port 443 of its hosts and on the ports of their git rules.
// An empty helper first turns off the others for that host, as what they have would be a foreign credential.
func (r *run) configureGit(env map[string]string) {
	var configured, settings []string
	for _, c := range r.Policy.Credentials {
		if env[c.Name] == "" || len(c.Headers) > 0 && !slices.Contains(c.Headers, "Authorization") {
			continue
		}
		var urls []string
		for _, host := range c.Hosts {
			urls = append(urls, gitURL(host, 443))
		}
		for _, grant := range r.Policy.Network.Grants() {
			urls = append(urls, gitURLs(grant, c)...)
		}
		for _, url := range urls {
			if !slices.Contains(configured, url) {
				configured = append(configured, url)
				key := "credential." + url + ".helper"
				settings = append(settings, "'"+key+"='", "'"+key+"="+fmt.Sprintf(gitHelper, env[c.Name])+"'")
			}
		}
	}
	if len(settings) > 0 {
		env[gitParameters] = strings.TrimSpace(strings.Join(settings, " ") + " " + env[gitParameters])
	}
}

// gitURLs returns the servers that have both the grant's git rules and the credential. git has no
// pattern for ports, so a range of them gives only 443.
func gitURLs(grant policy.Entry, c policy.Credential) (urls []string) {
	if len(grant.Git) == 0 {
		return nil
	}
	granted := grant.Name
	if granted == "" {
		granted = grant.Prefix.Addr().String()
	}
	for _, host := range append([]string{granted}, c.Hosts...) {
		if !c.Covers(host) || !(policy.Credential{Hosts: []string{granted}}).Covers(host) {
			continue
		}
		for _, ports := range grant.Ports {
			if ports.From <= 443 && 443 <= ports.To {
				urls = append(urls, gitURL(host, 443))
			} else if ports.From == ports.To {
				urls = append(urls, gitURL(host, ports.From))
			}
		}
	}
	return urls
}

// gitURL returns git's pattern for a server. It has none for several labels, so ** gives only one.
func gitURL(host string, port uint16) string {
	return "https://" + net.JoinHostPort(strings.Replace(host, "**", "*", 1), fmt.Sprint(port))
}
