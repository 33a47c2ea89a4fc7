package service

import (
	"strconv"
	"strings"
	"time"
)

// parseTime reads a time with its zone, a date, which starts at midnight UTC, or an age such as 36h or 7d.
func parseTime(flag, text string, now time.Time) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, "2006-01-02 15:04:05Z07:00", time.DateOnly} {
		// The store compares times as text, which needs a year of four digits.
		if at, err := time.Parse(layout, strings.ToUpper(text)); err == nil && at.UTC().Year() <= 9999 {
			return at, nil
		}
	}
	if age, ok := parseSpan(text); ok {
		return now.Add(-age), nil
	}
	return time.Time{}, Usagef("%s takes a time such as 2026-01-02T15:04:05Z, a date such as 2026-01-02, or an age such as 36h or 7d, not %q",
		flag, text)
}

// parseSpan reads a length of time that is not negative, such as 1h30m, or whole days such as 7d.
func parseSpan(text string) (time.Duration, bool) {
	if number, found := strings.CutSuffix(text, "d"); found {
		days, err := strconv.ParseUint(number, 10, 16)
		return time.Duration(days) * 24 * time.Hour, err == nil
	}
	span, err := time.ParseDuration(text)
	return span, err == nil && span >= 0 && text != "0"
}
