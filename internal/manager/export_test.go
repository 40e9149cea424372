package manager

import "time"

// WithStopTimeout spares a test the wait for a loop that never stops.
func WithStopTimeout(m Manager, timeout time.Duration) Manager {
	m.stopTimeout = timeout
	return m
}
