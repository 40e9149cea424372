// Package loopstatus is the format of a manager's /debug/loops page.
package loopstatus

// State is where a loop is in its life.
type State string

// The states of a loop that --controllers selects.
const (
	Standby State = "standby"
	Loading State = "loading"
	Running State = "running"
	Skipped State = "skipped"
	Stopped State = "stopped"
)

// Loop is one controller.
type Loop struct {
	Name  string `json:"name"`
	State State  `json:"state"`
	// Reason says why the loop is skipped or still loading.
	Reason string `json:"reason,omitempty"`
	// Events counts those that the loop has recorded.
	Events  int64    `json:"events"`
	Workers []Worker `json:"workers,omitempty"`
}

// Worker is one queue of a loop.
type Worker struct {
	Name string `json:"name"`
	// Finished counts the keys that have had their turn.
	Finished int `json:"finished"`
	// Pending counts the keys that are queued or in flight.
	Pending int `json:"pending"`
	// AwaitingCache counts the keys whose last write has not reached the cache.
	AwaitingCache int `json:"awaitingCache,omitempty"`
	// CacheStalled is true if one of them has waited far too long.
	CacheStalled bool `json:"cacheStalled,omitempty"`
	// InFlight says what each running sync is doing.
	InFlight map[string]string `json:"inFlight,omitempty"`
	// Hung lists the keys whose sync has long outlived its deadline.
	Hung []string `json:"hung,omitempty"`
	// Unsettled says why each key that awaits a retry does so.
	Unsettled map[string]string `json:"unsettled,omitempty"`
}
