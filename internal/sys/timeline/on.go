//go:build timeline

package timeline

import (
	"fmt"
	"os"
	"time"
)

// The path is fixed, as the stage has no environment. The benchmark creates the
// file in its private /run; without it, marks go nowhere.
var file, _ = os.OpenFile("/run/postern-timeline", os.O_WRONLY|os.O_APPEND, 0)

// Mark notes that the named part of a run begins.
func Mark(name string) { fmt.Fprintln(file, time.Now().UnixNano(), name) }
