package main

import (
	"context"
	"fmt"
	"time"
)

// growth is the ratio of the two sizes at which ours is measured.
const growth = 4

func nodeScalingCase(p plan) benchCase {
	const services = 10
	small := p.count(2500)
	c := scalingCase(p, small, nodesInitialized(), func(nodes int) func(context.Context, *rig) error {
		return seeded(population{nodes: nodes}, services)
	})
	// The floor shows how much of the growth is the API server's own.
	for size, count := range map[string]int{"small": small, "large": small * growth} {
		c.trials = append(c.trials, trial{who: floor, prepare: seeded(population{nodes: count}, 0), measure: func(ctx context.Context, r *rig) error {
			_, seconds, err := r.race(ctx, floor, nodesInitialized(), count)
			if err != nil {
				return err
			}
			r.record(size+" time", seconds)
			return r.verify(ctx)
		}})
	}
	c.name, c.title = "scale-nodes", fmt.Sprintf("from %d to %d nodes, with %d Services", small, small*growth, services)
	return c
}

func serviceScalingCase(p plan) benchCase {
	small := p.count(500)
	c := scalingCase(p, small, servicesReady(), func(services int) func(context.Context, *rig) error {
		return seeded(backends(p), services)
	})
	c.name, c.title = "scale-services", fmt.Sprintf("from %d to %d Services, with %d nodes", small, small*growth, backends(p).nodes)
	return c
}

// scalingCase times ours from its start until all objects have reached the goal,
// and reads its memory once the end state is verified.
func scalingCase(p plan, small int, g goal, seed func(count int) func(context.Context, *rig) error) benchCase {
	at := func(size string, count int) trial {
		return trial{who: ours, prepare: seed(count), measure: func(ctx context.Context, r *rig) error {
			child, seconds, err := r.race(ctx, r.who, g, count)
			if err != nil {
				return err
			}
			if err := r.verify(ctx); err != nil {
				return err
			}
			if err := pause(ctx, p.window(5*time.Second, 0)); err != nil {
				return err
			}
			mib, err := child.anonymousMiB(ctx)
			r.record(size+" time", seconds)
			r.record(size+" memory", mib)
			return err
		}}
	}
	return benchCase{
		basis:   "runs: 1 at each size",
		trials:  []trial{at("small", small), at("large", small*growth)},
		metrics: []metric{{"small time", "from %s s"}, {"small memory", "%s MiB"}, {"large time", "to %s s"}, {"large memory", "%s MiB"}},
		targets: func(s *samples) []target {
			return []target{
				{"%sx the time", s.median(ours, "large time") / s.median(ours, "small time"), growth},
				{"%sx the memory", s.median(ours, "large memory") / s.median(ours, "small memory"), growth},
			}
		},
	}
}
