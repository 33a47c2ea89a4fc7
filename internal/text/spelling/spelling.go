// Package spelling lists the ways in which common encoders write a value, so that
// a secret can be found in what a program prints or a server sends. For values of
// one length, each function returns lists that match index by index.
package spelling

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Escaped returns the value as it can appear in a JSON string or a URL.
func Escaped(value string) []string {
	all := jsonSpellings(value)
	// Encoders disagree on what may stay as it is, on spaces, and on case.
	for _, safe := range []string{"", "/", "*", "!'()*", "$&+:=@", "!#$&'()*+,/:;=?@"} {
		for _, format := range []string{"%%%02X", "%%%02x"} {
			escaped := percentEncode(value, safe, format)
			all = append(all, escaped, strings.ReplaceAll(escaped, "%20", "+"))
		}
	}
	return all
}

// jsonSpellings are the value inside a JSON string: as JavaScript, Go and Python write it.
func jsonSpellings(value string) []string {
	quoted, _ := json.Marshal(value) // a string always can be
	forHTML := string(quoted[1 : len(quoted)-1])
	plain := strings.NewReplacer(`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&").Replace(forHTML)
	var ascii []byte
	for _, unit := range utf16.Encode([]rune(plain)) {
		if unit < utf8.RuneSelf {
			ascii = append(ascii, byte(unit))
		} else {
			ascii = fmt.Appendf(ascii, `\u%04x`, unit)
		}
	}
	return []string{plain, forHTML, string(ascii)}
}

func percentEncode(value, safe, format string) string {
	var out strings.Builder
	for _, b := range []byte(value) {
		alphanumeric := 'a' <= b|0x20 && b|0x20 <= 'z' || '0' <= b && b <= '9'
		if alphanumeric || strings.IndexByte("-_.~"+safe, b) >= 0 {
			out.WriteByte(b)
		} else {
			fmt.Fprintf(&out, format, b)
		}
	}
	return out.String()
}

// Base64 returns the value in the standard and the URL alphabet: encoded alone,
// inside a longer text, and broken into lines. Some of these can be very short.
func Base64(value string) (all []string) {
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		all = append(all, encoding.EncodeToString([]byte(value)), encoding.EncodeToString([]byte(value+"\n")))
		inside := Base64Inside(encoding, value)
		all = append(all, inside[:]...)
		// The base64 and openssl commands break their lines.
		for _, width := range []int{76, 64} {
			for line := range slices.Chunk([]byte(inside[0]), width) {
				all = append(all, string(line))
			}
		}
	}
	return all
}

// Base64Inside returns the value at each of the three offsets that it can have in a longer
// text such as "user:value". There, only the characters that depend on the value alone are known.
func Base64Inside(encoding *base64.Encoding, value string) (all [3]string) {
	for offset := range all {
		text := encoding.EncodeToString(append(make([]byte, offset), value...))
		if first, end := (offset*8+5)/6, (offset+len(value))*8/6; first < end {
			all[offset] = text[first:end]
		}
	}
	return all
}
