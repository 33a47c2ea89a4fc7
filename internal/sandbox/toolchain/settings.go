package toolchain

// This file copies settings without their credentials. Only known keys are copied, as any other might hold one.

import (
	"encoding/xml"
	"io"
	"path"
	"regexp"
	"strings"
)

// setting is one assignment in a file of sections and keys: git's, pip's, npm's, Go's or Cargo's.
type setting struct{ section, key, value string }

// readSettings keeps values as they are written. A line that is indented more than the
// assignment before it continues that value, unless it is an assignment itself.
func readSettings(text string) (all []setting) {
	section, indent := "", -1
	for raw := range strings.Lines(text) {
		line := strings.TrimSpace(raw)
		depth := len(raw) - len(strings.TrimLeft(raw, " \t"))
		if header, isHeader := strings.CutPrefix(line, "["); isHeader {
			section, line, _ = strings.Cut(header, "]")
			section, line, indent = strings.TrimSpace(section), strings.TrimSpace(line), -1
		}
		key, value, assigns := strings.Cut(line, "=")
		if before, after, found := strings.Cut(line, ": "); found && !strings.Contains(before, "=") {
			key, value, assigns = before, after, true
		}
		switch {
		case line == "", line[0] == '#', line[0] == ';':
		case indent >= 0 && depth > indent && (!assigns || strings.Contains(key, "://")):
			all[len(all)-1].value = strings.TrimSpace(all[len(all)-1].value + " " + line)
		case assigns:
			all, indent = append(all, setting{section, strings.TrimSpace(key), strings.TrimSpace(value)}), depth
		}
	}
	return all
}

// named reports whether SECTION.KEY matches one of the patterns, whatever its case.
func (s setting) named(patterns string) bool {
	for pattern := range strings.FieldsSeq(patterns) {
		if matches, _ := path.Match(pattern, strings.ToLower(strings.TrimPrefix(s.section+"."+s.key, "."))); matches {
			return true
		}
	}
	return false
}

// lastValue returns the value that is in force for a name, without quotes.
func lastValue(all []setting, name string) (value string) {
	for _, s := range all {
		if s.named(name) {
			value = strings.Trim(withoutComment(s.value), `"'`)
		}
	}
	return value
}

// withoutInlineTables gives each key of TOML's `name = { key = value }` a setting of its own.
func withoutInlineTables(all []setting) (flat []setting) {
	for _, s := range all {
		table, isTable := strings.CutPrefix(withoutComment(s.value), "{")
		if !isTable {
			flat = append(flat, s)
			continue
		}
		for _, inner := range readSettings(strings.ReplaceAll(strings.TrimSuffix(table, "}"), ",", "\n")) {
			flat = append(flat, setting{s.section, s.key + "." + inner.key, inner.value})
		}
	}
	return flat
}

// writeSettings returns a file with those settings that the patterns name. Of two with one name, the later stays.
func writeSettings(all []setting, patterns string) string {
	var sections []string
	keys, values := map[string][]string{}, map[[2]string]string{}
	for _, s := range all {
		if !s.named(patterns) {
			continue
		}
		if keys[s.section] == nil {
			sections = append(sections, s.section)
		}
		if _, seen := values[[2]string{s.section, s.key}]; !seen {
			keys[s.section] = append(keys[s.section], s.key)
		}
		values[[2]string{s.section, s.key}] = withoutCredentials(withoutComment(s.value))
	}
	var text strings.Builder
	for _, section := range sections {
		if section != "" {
			text.WriteString("[" + section + "]\n")
		}
		for _, key := range keys[section] {
			text.WriteString(key + "=" + values[[2]string{section, key}] + "\n")
		}
	}
	return text.String()
}

// withoutComment drops a comment at the end of a value.
func withoutComment(value string) string {
	quoted := false
	for n, c := range value {
		if c == '"' {
			quoted = !quoted
		} else if !quoted && n > 0 && (c == '#' || c == ';') && strings.ContainsAny(value[n-1:n], " \t\"") {
			return strings.TrimSpace(value[:n])
		}
	}
	return value
}

// withoutCredentials drops the user, the password and the query of each URL in text.
func withoutCredentials(text string) string {
	if !strings.Contains(text, "://") {
		return text
	}
	parts := strings.Split(text, "://")
	// People leave slashes in passwords unescaped. An @ that follows a slash begins one of npm's scopes.
	user, query := regexp.MustCompile(`^\S*[^/\s]@|^[^/\s]*:\S*@`), regexp.MustCompile(`\?[^\s"',|]*`)
	user.Longest()
	for n := 1; n < len(parts); n++ {
		parts[n] = query.ReplaceAllString(user.ReplaceAllString(parts[n], ""), "")
	}
	return strings.Join(parts, "://")
}

// proxiesWithoutCredentials is for GOPROXY, whose URLs need no scheme.
func proxiesWithoutCredentials(list string) string {
	return regexp.MustCompile(`[^,|\s]+`).ReplaceAllStringFunc(list, func(proxy string) string {
		if strings.Contains(proxy, "://") {
			return withoutCredentials(proxy)
		}
		return strings.TrimPrefix(withoutCredentials("://"+proxy), "://")
	})
}

// mavenSettings is the part of settings.xml that is copied.
type mavenSettings struct {
	XMLName         xml.Name `xml:"settings"`
	LocalRepository string   `xml:"localRepository,omitempty"`
	Mirrors         []struct {
		ID       string `xml:"id"`
		MirrorOf string `xml:"mirrorOf"`
		URL      string `xml:"url"`
		Blocked  string `xml:"blocked,omitempty"`
	} `xml:"mirrors>mirror"`
	Profiles []struct {
		ID           string            `xml:"id"`
		Active       string            `xml:"activation>activeByDefault,omitempty"`
		Repositories []mavenRepository `xml:"repositories>repository"`
		Plugins      []mavenRepository `xml:"pluginRepositories>pluginRepository"`
	} `xml:"profiles>profile"`
	ActiveProfiles []string `xml:"activeProfiles>activeProfile"`
}

func (s mavenSettings) String() string {
	text, _ := xml.MarshalIndent(s, "", "  ")
	return string(text) + "\n"
}

type mavenRepository struct {
	ID  string `xml:"id"`
	URL string `xml:"url"`
}

// readMavenSettings returns nothing of a file that Maven would refuse too.
func readMavenSettings(text string) mavenSettings {
	var settings mavenSettings
	decoder := xml.NewDecoder(strings.NewReader(strings.ToValidUTF8(text, "?")))
	decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil }
	if decoder.Decode(&settings) != nil {
		return mavenSettings{}
	}
	for n, mirror := range settings.Mirrors {
		settings.Mirrors[n].URL = withoutCredentials(mirror.URL)
	}
	for _, profile := range settings.Profiles {
		for _, repositories := range [][]mavenRepository{profile.Repositories, profile.Plugins} {
			for n, repository := range repositories {
				repositories[n].URL = withoutCredentials(repository.URL)
			}
		}
	}
	return settings
}
