package service

import (
	"testing"
	"time"
)

func TestParseTime(t *testing.T) {
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, time.UTC)
	for text, want := range map[string]string{
		"2026-01-02T15:04:05.123Z":  "2026-01-02T15:04:05.123Z",
		"2026-01-02T15:04:05+02:00": "2026-01-02T13:04:05Z",
		"2026-01-02 15:04:05+02:00": "2026-01-02T13:04:05Z",
		"2026-01-02":                "2026-01-02T00:00:00Z",
		"36h":                       "2026-03-09T00:00:00Z",
		"7d":                        "2026-03-03T12:00:00Z",
	} {
		if at, err := parseTime("--since", text, now); err != nil || at.UTC().Format(time.RFC3339Nano) != want {
			t.Errorf("%s: %v, %v", text, at, err)
		}
	}
	for _, text := range []string{"", "0", "7", "-1h", "-1d", "yesterday", "2026-01-02T15:04:05", "2026-02-30", "9999-12-31T23:00:00-05:00"} {
		if at, err := parseTime("--since", text, now); err == nil {
			t.Errorf("%q was read as %v", text, at)
		}
	}
}

func TestASpanCanBeWholeDays(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"7d": 168 * time.Hour, "65535d": 65535 * 24 * time.Hour, "1h30m": 90 * time.Minute,
		"65536d": 0, "-1d": 0, "1.5d": 0, "d": 0, "7": 0, "-1h": 0,
	} {
		if got, ok := parseSpan(text); ok != (want != 0) || ok && got != want {
			t.Errorf("%s: got %v, %t", text, got, ok)
		}
	}
}
