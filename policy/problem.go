package policy

// Place is where something was written: in a file, or in a flag.
type Place struct {
	// Path is a JSON Pointer into the file as it was written.
	Path   string `json:"path"`
	File   string `json:"file,omitempty"`
	Line   int    `json:"line,omitempty"`
	Column int    `json:"column,omitempty"`
	// Flag, such as "--allow", is set when there is no file to point into.
	Flag string `json:"flag,omitempty"`
}

// Problem is one error or warning.
type Problem struct {
	Place
	// Code, such as INVALID_RANGE, is for programs and does not change.
	Code    string `json:"code"`
	Message string `json:"message"`
	// Hint is the remedy, when one is known.
	Hint string `json:"hint,omitempty"`
}

// Error returns the message, so that a problem can travel as an error.
func (p Problem) Error() string { return p.Message }

// Report is all that admission found. Its lists are never nil.
type Report struct {
	Valid    bool      `json:"valid"`
	Errors   []Problem `json:"errors"`
	Warnings []Problem `json:"warnings"`
}
