package helper

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

func TestChannelCarriesValuesFilesAndProblems(t *testing.T) {
	runner, helper, err := newChannel()
	if err != nil {
		t.Fatal(err)
	}
	defer runner.file.Close()
	var absent, gotAbsent, gotPresent *os.File
	ports := []uint16{80, 5432}
	if err := helper.Send(Message{ports, Files{"absent": &absent, "present": &os.Stdout}, []*os.File{os.Stderr}}); err != nil {
		t.Fatal(err)
	}
	if err := helper.Send(Message{Value: make([]uint16, maxPacket)}); err == nil || !strings.Contains(err.Error(), "fewer ports") {
		t.Errorf("a value that does not fit gave %v", err)
	}
	sent := policy.Problem{Code: "CODE", Message: "cause", Hint: "remedy"}
	helper.Fail(sent)
	helper.file.Close()

	var gotPorts []uint16
	got := Message{Value: &gotPorts, Named: Files{"absent": &gotAbsent, "present": &gotPresent}}
	if err := runner.Receive(&got); err != nil || gotAbsent != nil || gotPresent == nil || len(got.Others) != 1 || !slices.Equal(gotPorts, ports) {
		t.Errorf("received %v, %v, %v and %v, %v", gotPorts, gotAbsent, gotPresent, got.Others, err)
	}
	if err := runner.Receive(&Message{}); !errors.Is(err, sent) {
		t.Errorf("received %#v, want %#v", err, sent)
	}
	if err := runner.Receive(&Message{}); err == nil {
		t.Error("a helper that is gone was taken for an empty message")
	}
}
