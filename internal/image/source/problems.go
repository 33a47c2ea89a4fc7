package source

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/internal/text/reference"
	"github.com/postern/postern/policy"
)

const (
	maxQuoted = 200
	maxListed = 20
)

func problem(code, hint, format string, args ...any) error {
	return policy.Problem{Code: code, Message: fmt.Sprintf(format, args...), Hint: hint}
}

func invalid(format string, args ...any) error {
	return problem(code.InvalidValue, "", format, args...)
}

func mismatch(format string, args ...any) error {
	return problem(code.DigestMismatch, "the image is damaged or was changed: build, save or push it again", format, args...)
}

func tooLarge(what string, limit int64) error {
	return problem(code.TooLarge, "", "%s is larger than the limit of %d bytes", what, limit)
}

func hasCode(err error, code string) bool {
	found, ok := errors.AsType[policy.Problem](err)
	return ok && found.Code == code
}

// about puts the image's name before an error. Once ctx has ended, that is the cause of any error.
func about(ctx context.Context, ref reference.Reference, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if found, ok := errors.AsType[policy.Problem](err); ok {
		found.Message = printable.Line(ref.String() + ": " + found.Message)
		return found
	}
	return fmt.Errorf("%s: %w", ref, err)
}

// short cuts text that an image or a server chose.
func short(text string) string {
	if len(text) > maxQuoted {
		return strings.ToValidUTF8(text[:maxQuoted], "") + "..."
	}
	return text
}

// list joins names that an image chose, without repeats.
func list(names []string) string {
	var shown []string
	seen := map[string]bool{"": true}
	for _, name := range names {
		if len(shown) == maxListed {
			return strings.Join(shown, ", ") + " and more"
		}
		if !seen[name] {
			seen[name], shown = true, append(shown, short(name))
		}
	}
	if shown == nil {
		return "none"
	}
	return strings.Join(shown, ", ")
}
