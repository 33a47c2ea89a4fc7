// Package label reads and checks the labels that a caller puts on a run.
// Its errors never quote a value, which may hold a secret.
package label

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// The limits on one run's labels. Lengths are in bytes.
const (
	MaxCount = 64
	MaxKey   = 128
	MaxValue = 1024
)

// Parse reads labels that are written as KEY=VALUE. With an error, it returns those before the bad one.
func Parse(texts []string) (map[string]string, error) {
	if err := checkCount(len(texts)); err != nil || len(texts) == 0 {
		return nil, err
	}
	labels := map[string]string{}
	for n, text := range texts {
		key, value, ok := strings.Cut(text, "=")
		if !ok {
			return labels, fmt.Errorf("label number %d is not written as KEY=VALUE", n+1)
		}
		if _, repeated := labels[key]; repeated {
			return labels, fmt.Errorf("the label %s is given twice", key)
		}
		if err := checkOne(key, value); err != nil {
			return labels, err
		}
		labels[key] = value
	}
	return labels, nil
}

// Check returns the first thing that is wrong with labels.
func Check(labels map[string]string) error {
	if err := checkCount(len(labels)); err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if err := checkOne(key, labels[key]); err != nil {
			return err
		}
	}
	return nil
}

// Masked returns a copy of labels whose keys and values have been through mask, or nil if there are none.
func Masked(labels map[string]string, mask func(string) string) map[string]string {
	if len(labels) == 0 {
		return nil
	}
	masked := make(map[string]string, len(labels))
	for key, value := range labels {
		masked[mask(key)] = mask(value)
	}
	return masked
}

func checkCount(count int) error {
	if count > MaxCount {
		return fmt.Errorf("there are %d labels, and a run can have %d", count, MaxCount)
	}
	return nil
}

func checkOne(key, value string) error {
	foreign := func(r rune) bool {
		return r >= utf8.RuneSelf || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_./", r)
	}
	switch {
	case key == "" || len(key) > MaxKey || strings.ContainsFunc(key, foreign):
		return fmt.Errorf("%.40q cannot be a label's key, which has 1 to %d ASCII letters, digits and -_./", key, MaxKey)
	case len(value) > MaxValue:
		return fmt.Errorf("the value of the label %s has %d bytes, and the limit is %d", key, len(value), MaxValue)
	case !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl):
		return fmt.Errorf("the value of the label %s has a control character in it, or is not UTF-8", key)
	}
	return nil
}
