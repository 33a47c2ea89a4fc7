package document

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/code"
)

// Size reads a positive number of bytes, such as 4096, 512MiB or 1.5GB.
func (w *Walker) Size(n *Node) (int64, bool) {
	text, ok := w.Text(n)
	if !ok {
		return 0, false
	}
	size := parseSize(text)
	if size <= 0 {
		w.Fail(n, code.InvalidValue, Quote(text)+" is not a size above zero", "write it like 64KiB, 512MiB or 1.5GiB")
	}
	return size, size > 0
}

// parseSize returns 0 for what is no size.
func parseSize(text string) int64 {
	// Up to here a float64 holds every whole number, so sizes read back exactly.
	const largest = 1 << 53
	suffix := strings.TrimLeft(text, "0123456789.")
	number, err := strconv.ParseFloat(strings.TrimSuffix(text, suffix), 64)
	size := number * float64(unit(strings.ToLower(strings.TrimSpace(suffix))))
	if err != nil || size > largest {
		return 0
	}
	return int64(math.Round(size))
}

// unit follows coreutils: K and KiB are 1024, KB is 1000.
func unit(name string) int64 {
	if name == "" || name == "b" {
		return 1
	}
	power := strings.IndexByte("kmgt", name[0]) + 1
	switch rest := name[1:]; {
	case power == 0:
	case rest == "", rest == "i", rest == "ib":
		return 1 << (10 * power)
	case rest == "b":
		return int64(math.Pow10(3 * power))
	}
	return 0
}

// Duration reads a time that is not negative, such as 500ms, 30s or 1h30m.
func (w *Walker) Duration(n *Node) (time.Duration, bool) {
	text, ok := w.Text(n)
	if !ok {
		return 0, false
	}
	d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	if err != nil || d < 0 {
		w.Fail(n, code.InvalidValue, Quote(text)+" is not a duration", "write it with a unit, like 500ms, 30s, 10m or 1h30m")
		return 0, false
	}
	return d, true
}
