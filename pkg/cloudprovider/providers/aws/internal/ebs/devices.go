package ebs

import (
	"maps"
	"strings"
	"time"
)

// shunFor is how long a name is passed over after EC2 refused it, or hung on it.
const shunFor = 10 * time.Minute

// deviceNames are in order of preference. The short ones, which images and instance
// stores like to use, come last.
func deviceNames() []string {
	var names []string
	for _, span := range []struct {
		stem        string
		first, last byte
	}{{"xvda", 'a', 'z'}, {"xvdb", 'a', 'z'}, {"xvdd", 'a', 'x'}, {"xvd", 'b', 'z'}, {"sd", 'b', 'z'}, {"sda", '2', '2'}} {
		for letter := span.first; letter <= span.last; letter++ {
			names = append(names, "/dev/"+span.stem+string(letter))
		}
	}
	return names
}

// devices hands out device names. EC2 is the judge of which are free; these holds only
// keep attaches that run at once, or that reads do not show yet, from asking for the same.
type devices struct {
	byInstance notes[string, map[string]hold]
}

// hold keeps a name for one disk, or from all if that is empty.
type hold struct {
	disk  string
	until time.Time
}

func (d *devices) edit(instance string, now time.Time, change func(map[string]hold)) {
	d.byInstance.use(instance, now, func(holds *map[string]hold) {
		if *holds == nil {
			*holds = map[string]hold{}
		}
		maps.DeleteFunc(*holds, func(_ string, h hold) bool { return !now.Before(h.until) })
		change(*holds)
	})
}

// take returns the name that is held for a disk, or else the first that is free. It is
// empty if there is none. The keys of inUse are the names that EC2 shows.
func (d *devices) take(instance, disk string, inUse map[string]string, now time.Time) (name string) {
	d.edit(instance, now, func(holds map[string]hold) {
		for _, candidate := range deviceNames() {
			_, used := inUse[candidate]
			_, usedBare := inUse[strings.TrimPrefix(candidate, "/dev/")]
			if h, held := holds[candidate]; !used && !usedBare && (h.disk == disk || !held && name == "") {
				name = candidate
			}
		}
		maps.DeleteFunc(holds, func(_ string, h hold) bool { return h.disk == disk })
		if name != "" {
			holds[name] = hold{disk, now.Add(readLag)}
		}
	})
	return name
}

func (d *devices) release(instance, disk string, now time.Time) {
	d.edit(instance, now, func(holds map[string]hold) {
		maps.DeleteFunc(holds, func(_ string, h hold) bool { return h.disk == disk })
	})
}

func (d *devices) shun(instance, name string, now time.Time) {
	d.edit(instance, now, func(holds map[string]hold) { holds[name] = hold{until: now.Add(shunFor)} })
}
