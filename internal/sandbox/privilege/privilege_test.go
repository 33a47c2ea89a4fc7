package privilege

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestHintNamesOnlyWhatIsMissing(t *testing.T) {
	const all = ^uint32(0)
	if missing := missingFrom(all &^ (1 << unix.CAP_SYS_MODULE)); missing != nil {
		t.Errorf("got %v", missing)
	}
	const want = "give postern CAP_SYS_PTRACE, CAP_NET_RAW; for Docker: --cap-add SYS_PTRACE --cap-add NET_RAW"
	if got := missingFrom(all &^ (1<<unix.CAP_NET_RAW | 1<<unix.CAP_SYS_PTRACE)).Hint(); got != want {
		t.Errorf("got %q", got)
	}
}
