package output

import (
	"strconv"
	"strings"
	"testing"
)

func TestTailKeepsTheEnd(t *testing.T) {
	var tail Tail
	var all string
	for n := range 100 {
		piece := strings.Repeat(strconv.Itoa(n), n*n%5000)
		tail.Add([]byte(piece))
		all += piece
		if tail.String() != all[max(0, len(all)-tailSize):] || len(tail.data) > 4*tailSize {
			t.Fatalf("wrong after piece %d", n)
		}
	}
}
