package reference

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// The grammar is that of the OCI distribution specification. It is not checked
// with regular expressions, which every start would have to compile.
const (
	digits     = "0123456789"
	lowerAlnum = "abcdefghijklmnopqrstuvwxyz" + digits
	alnum      = "ABCDEFGHIJKLMNOPQRSTUVWXYZ" + lowerAlnum

	maxName = 255
	maxTag  = 128
)

func only(text, allowed string) bool { return strings.Trim(text, allowed) == "" }

func parseRemote(text string) (r Reference, err error) {
	if err := checkNotAnotherForm(text); err != nil {
		return Reference{}, err
	}
	r.Kind, r.Host = Registry, DockerHub
	name, digest, hasDigest := strings.Cut(text, "@")
	if hasDigest {
		if strings.Contains(digest, "/") {
			return Reference{}, errors.New("an image's name cannot hold a user or a password: log in with docker login")
		}
		if err := CheckDigest(digest); err != nil {
			return Reference{}, err
		}
	}
	if first, rest, ok := strings.Cut(name, "/"); ok && (strings.ContainsAny(first, ".:") || strings.EqualFold(first, "localhost")) {
		if r.Host, err = parseHost(first); err != nil {
			return Reference{}, err
		}
		name = rest
	}
	name, tag, hasTag := strings.Cut(name, ":")
	if hasTag && (tag == "" || len(tag) > maxTag || !only(tag, alnum+"_.-") || tag[0] == '.' || tag[0] == '-') {
		return Reference{}, fmt.Errorf("a tag is 1 to %d letters, digits, _, . and -, and does not start with . or -", maxTag)
	}
	if r.Host == DockerHub && !strings.Contains(name, "/") {
		name = "library/" + name
	}
	if err := checkRepository(name); err != nil {
		return Reference{}, err
	}
	r.Repository, r.Tag = name, cmp.Or(tag, "latest")
	if hasDigest {
		r = r.WithDigest(digest)
	}
	return r, nil
}

// checkNotAnotherForm explains what other tools accept, and what would be read as a name on Docker Hub by mistake.
func checkNotAnotherForm(text string) error {
	transport, _, hasColon := strings.Cut(strings.ToLower(text), ":")
	switch {
	case hasColon && (transport == "oci" || transport == "docker-archive"):
		return errors.New("write oci: and docker-archive: in lower case")
	case strings.Contains(text, "://"):
		return errors.New("an image's name is not a URL: leave out the part up to ://")
	case strings.ContainsAny(text[:1], "/.~"):
		return errors.New("a path needs oci: or docker-archive: before it")
	case hasColon && transport == "oci-archive":
		return errors.New("write docker-archive: in place of oci-archive:, as it reads both formats")
	case hasColon && (transport == "docker-daemon" || transport == "containers-storage"):
		return errors.New("another tool's storage cannot be read: save the image to a file, and give docker-archive:FILE")
	case CheckDigest(text) == nil || CheckDigest("sha256:"+text) == nil:
		return errors.New("a digest needs a name before it, as in NAME@sha256:DIGITS")
	}
	return nil
}

// parseHost returns HOST[:PORT] in lower case.
func parseHost(text string) (string, error) {
	host, port := strings.ToLower(text), ""
	if colon := strings.LastIndexByte(host, ':'); colon > strings.LastIndexByte(host, ']') {
		number, err := strconv.ParseUint(host[colon+1:], 10, 16)
		if err != nil || number == 0 {
			return "", errors.New("the registry's port is not a number from 1 to 65535")
		}
		host, port = host[:colon], ":"+strconv.FormatUint(number, 10)
	}
	if !validHost(host) {
		return "", errors.New("the registry is not a host name, an IPv4 address, or an IPv6 address in brackets")
	}
	if host += port; host == "index.docker.io" || host == "registry-1.docker.io" {
		return DockerHub, nil
	}
	return host, nil
}

func validHost(host string) bool {
	if inner, ok := strings.CutPrefix(host, "["); ok {
		inner, ok = strings.CutSuffix(inner, "]")
		address, err := netip.ParseAddr(inner)
		return ok && err == nil && address.Is6() && address.Zone() == ""
	}
	for label := range strings.SplitSeq(host, ".") {
		if label == "" || !only(label, lowerAlnum+"-") || strings.Trim(label, "-") != label {
			return false
		}
	}
	return len(host) <= maxName
}

func checkRepository(name string) error {
	switch {
	case len(name) > maxName:
		return fmt.Errorf("the repository's name is longer than %d characters", maxName)
	case name != strings.ToLower(name):
		return errors.New("the repository's name must be in lower case")
	}
	for part := range strings.SplitSeq(name, "/") {
		valid := part != "" && strings.Trim(part, "._-") == part
		for separator := range strings.FieldsFuncSeq(part, func(r rune) bool { return strings.ContainsRune(lowerAlnum, r) }) {
			valid = valid && (separator == "." || separator == "_" || separator == "__" || only(separator, "-"))
		}
		if !valid {
			return errors.New("each part of a repository's name is letters and digits, which ., _, __ or dashes may join")
		}
	}
	return nil
}
