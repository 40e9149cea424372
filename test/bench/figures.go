package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// metric is a kind of figure, and the words around it.
type metric struct{ name, format string }

type series struct {
	who    contender
	metric string
}

// samples holds measurements. A figure that was not measured is NaN, and so is
// whatever is computed from it.
type samples struct {
	mu     sync.Mutex
	values map[series][]float64
}

func (s *samples) add(who contender, metric string, values ...float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.values == nil {
		s.values = map[series][]float64{}
	}
	key := series{who, metric}
	s.values[key] = append(s.values[key], values...)
}

// merge takes the samples of a trial that has ended.
func (s *samples) merge(ended *samples) {
	for key, values := range ended.values {
		s.add(key.who, key.metric, values...)
	}
}

func (s *samples) of(who contender, metric string) []float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.values[series{who, metric}])
}

func (s *samples) median(who contender, metric string) float64 { return median(s.of(who, metric)) }

func (s *samples) worst(who contender, metric string) float64 {
	if values := s.of(who, metric); len(values) > 0 {
		return slices.Max(values)
	}
	return math.NaN()
}

// ratio is our median over a baseline's.
func (s *samples) ratio(metric string, baseline contender) float64 {
	return s.median(ours, metric) / s.median(baseline, metric)
}

// describe gives a contender's medians.
func (s *samples) describe(who contender, metrics []metric) string {
	var parts []string
	for _, m := range metrics {
		if value := s.median(who, m.name); !math.IsNaN(value) {
			parts = append(parts, fmt.Sprintf(m.format, number(value)))
		}
	}
	return strings.Join(parts, ", ")
}

func median(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// number keeps three significant digits, or all of a larger whole number.
func number(value float64) string {
	if value >= 100 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}

// target is a figure of ours, the words around it, and the most that it may be.
type target struct {
	format     string
	got, limit float64
}

func (t target) String() string {
	figure, verdict := number(t.got), "**missed**"
	if math.IsNaN(t.got) {
		figure, verdict = "?", "not judged"
	} else if t.got <= t.limit {
		verdict = "met"
	}
	return fmt.Sprintf("%s: %s (at most %s)", verdict, fmt.Sprintf(t.format, figure), number(t.limit))
}
