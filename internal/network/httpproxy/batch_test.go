package httpproxy

import (
	"bytes"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

type writeLog struct {
	net.Conn
	writes [][]byte
}

func (l *writeLog) Write(p []byte) (int, error) {
	l.writes = append(l.writes, slices.Clone(p))
	return len(p), nil
}

func TestFullRecordsAreBatchedAndNoneIsHeldBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := &writeLog{}
		conn := &batching{Conn: sent}
		var all []byte
		write := func(size, wantWrites int) {
			t.Helper()
			record := bytes.Repeat([]byte{byte(len(all) % 251)}, size)
			all = append(all, record...)
			if n, err := conn.Write(record); n != size || err != nil || len(sent.writes) != wantWrites {
				t.Fatalf("wrote %d of %d bytes in %d calls, want %d calls: %v", n, size, len(sent.writes), wantWrites, err)
			}
		}
		write(100, 1)
		write(fullRecord, 1)
		write(100, 2)
		for range batchSize/fullRecord - 1 {
			write(fullRecord, 2)
		}
		write(fullRecord, 3)
		write(fullRecord, 3)
		time.Sleep(batchDelay)
		synctest.Wait()
		if !bytes.Equal(bytes.Join(sent.writes, nil), all) {
			t.Error("the bytes were not all sent, in order")
		}
	})
}
