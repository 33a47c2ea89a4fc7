// Package blocking lets a caller stop waiting for work that cannot be
// interrupted, such as a wait for a lock or a read from a hung mount.
package blocking

import "context"

// Call returns what work returns, or ctx's error if that comes first. In that
// case work goes on in the background, and if it succeeds its value is given
// to discard, which may be nil.
func Call[T any](ctx context.Context, work func() (T, error), discard func(T)) (T, error) {
	if ctx.Done() == nil {
		return work()
	}
	var value, none T
	done := make(chan error)
	go func() {
		var err error
		value, err = work()
		select {
		case done <- err:
		case <-ctx.Done():
			if err == nil && discard != nil {
				discard(value)
			}
		}
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
