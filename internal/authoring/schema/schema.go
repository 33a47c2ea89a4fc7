// Package schema holds the JSON Schemas of the files that postern reads and writes.
package schema

import "embed"

//go:embed *.json
var files embed.FS

// Kinds lists the schemas.
func Kinds() []string { return []string{"policy", "result", "event", "package"} }

// Of returns the schema of a kind.
func Of(kind string) ([]byte, bool) {
	text, err := files.ReadFile(kind + ".json")
	return text, err == nil
}
