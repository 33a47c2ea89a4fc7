package server

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
)

func TestOnlyAFewLargeRequestsAreHeldAtOnce(t *testing.T) {
	handler := (&Server{calls: newCalls(1)}).handler()
	// The unknown field is refused once a request has been read whole.
	const end = `{"colour": 1}`
	padding := strings.Repeat(" ", smallRequest+1)
	send := func(body io.Reader) int {
		answer := httptest.NewRecorder()
		handler.ServeHTTP(answer, httptest.NewRequest(http.MethodPost, "/v1/validate", body))
		return answer.Code
	}
	expect := func(body string, want int) {
		t.Helper()
		if got := send(strings.NewReader(body)); got != want {
			t.Errorf("a request of %d bytes got %d, want %d", len(body), got, want)
		}
	}
	var answered sync.WaitGroup
	var held []*io.PipeWriter
	for range mostLarge {
		expect(padding+end, http.StatusBadRequest)
		body, writer := io.Pipe()
		answered.Go(func() { send(body) })
		_, _ = io.WriteString(writer, padding)
		_, _ = io.WriteString(writer, " ") // returns once the padding has been counted
		held = append(held, writer)
	}
	expect(padding+end, http.StatusTooManyRequests)
	expect(end, http.StatusBadRequest)
	for _, writer := range held {
		writer.Close()
	}
	answered.Wait()
	expect(padding+end, http.StatusBadRequest)
}
