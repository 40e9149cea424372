package cloudmanager

import (
	"slices"
	"testing"
)

func TestAFileThatIsBeingWrittenIsNotPassedOn(t *testing.T) {
	var steady steadyReadings
	var passed []string
	for _, text := range []string{"old", "old", "old", "", "ne", "new", "new", "new", "old", "old"} {
		if steady.isNew(reading{config: config{given: true, text: text}}) {
			passed = append(passed, text)
		}
	}
	if want := []string{"old", "new", "old"}; !slices.Equal(passed, want) {
		t.Errorf("got %q, want %q", passed, want)
	}
}
