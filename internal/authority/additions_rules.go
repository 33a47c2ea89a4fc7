package authority

import (
	"encoding/json"
	"errors"
	"strings"

	"github.com/postern/postern/policy"
)

// storedRules is the JSON in the column additions.rules.
type storedRules struct {
	HTTP []storedHTTPRule `json:"http,omitempty"`
	Git  []storedGitRule  `json:"git,omitempty"`
}

type storedHTTPRule struct {
	Methods []string `json:"methods,omitempty"`
	Path    string   `json:"path"`
}

type storedGitRule struct {
	Repo   string   `json:"repo"`
	Push   []string `json:"push,omitempty"`
	Delete bool     `json:"delete,omitempty"`
}

// rulesText is empty for a grant without rules.
func rulesText(grant policy.Entry) string {
	if !hasRules(grant) {
		return ""
	}
	var stored storedRules
	for _, rule := range grant.HTTP {
		stored.HTTP = append(stored.HTTP, storedHTTPRule(rule))
	}
	for _, rule := range grant.Git {
		stored.Git = append(stored.Git, storedGitRule(rule))
	}
	text, _ := json.Marshal(stored) // it is plain data
	return string(text)
}

// readRules refuses text that it does not wholly understand, as a grant without its rules allows more.
func readRules(text string, grant *policy.Entry) error {
	if text == "" {
		return nil
	}
	var stored storedRules
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&stored); err != nil {
		return err
	}
	if len(stored.HTTP)+len(stored.Git) == 0 {
		return errors.New("there are none")
	}
	for _, rule := range stored.HTTP {
		grant.HTTP = append(grant.HTTP, policy.HTTPRule(rule))
	}
	for _, rule := range stored.Git {
		grant.Git = append(grant.Git, policy.GitRule(rule))
	}
	return nil
}
