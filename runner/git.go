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

// configureGit has git log in with a credential's placeholder, on each host that has git rules too.
// An empty helper first turns off the others for that host, as what they have would be a foreign credential.
func (r *run) configureGit(env map[string]string) {
	var configured, settings []string
	for _, c := range r.Policy.Credentials {
		if env[c.Name] == "" || len(c.Headers) > 0 && !slices.Contains(c.Headers, "Authorization") {
			continue
		}
		for _, grant := range r.Policy.Network.Grants() {
			for _, url := range gitURLs(grant, c) {
				if !slices.Contains(configured, url) {
					configured = append(configured, url)
					key := "credential." + url + ".helper"
					settings = append(settings, "'"+key+"='", "'"+key+"="+fmt.Sprintf(gitHelper, env[c.Name])+"'")
				}
			}
		}
	}
	if len(settings) > 0 {
		env[gitParameters] = strings.TrimSpace(strings.Join(settings, " ") + " " + env[gitParameters])
	}
}

// gitURLs returns the servers that have both the grant's git rules and the credential. git has no
// pattern for ports or for several labels, so a range of ports gives only 443, and ** only one label.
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
		host = strings.Replace(host, "**", "*", 1)
		for _, ports := range grant.Ports {
			if ports.From <= 443 && 443 <= ports.To {
				urls = append(urls, "https://"+net.JoinHostPort(host, "443"))
			} else if ports.From == ports.To {
				urls = append(urls, "https://"+net.JoinHostPort(host, fmt.Sprint(ports.From)))
			}
		}
	}
	return urls
}
