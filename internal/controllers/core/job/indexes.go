package job

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// span holds the indexes from first to last, both included.
type span struct{ first, last int }

// indexSet is a set of completion indexes, as spans that are in order and do not touch.
// Its cost follows the spans, since a Job may have two billion indexes.
type indexSet []span

// parseIndexes reads a list such as "1,3-5". It leaves out what is malformed, and
// the indexes from limit up, which a Job that has shrunk no longer has.
func parseIndexes(text string, limit int) indexSet {
	var spans []span
	for item := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(to)
		if last = min(last, limit-1); firstErr == nil && lastErr == nil && first <= last {
			spans = append(spans, span{first, last})
		}
	}
	return merged(spans)
}

// merged takes spans in any order, and reuses their memory.
func merged(spans []span) indexSet {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.first, b.first) })
	set := spans[:0]
	for _, s := range spans {
		if n := len(set); n > 0 && s.first <= set[n-1].last+1 {
			set[n-1].last = max(set[n-1].last, s.last)
		} else {
			set = append(set, s)
		}
	}
	return set
}

func (s indexSet) with(indexes ...int) indexSet {
	spans := slices.Clone(s)
	for _, i := range indexes {
		spans = append(spans, span{i, i})
	}
	return merged(spans)
}

func (s indexSet) union(other indexSet) indexSet { return merged(slices.Concat(s, other)) }

func (s indexSet) has(index int) bool {
	i, _ := slices.BinarySearchFunc(s, index, func(s span, index int) int { return cmp.Compare(s.last, index) })
	return i < len(s) && s[i].first <= index
}

func (s indexSet) size() (n int) {
	for _, s := range s {
		n += s.last - s.first + 1
	}
	return n
}

// shared counts the indexes that are in both sets.
func (s indexSet) shared(other indexSet) int { return s.size() + other.size() - s.union(other).size() }

// missing yields, in order, the indexes below limit that the set lacks.
func (s indexSet) missing(limit int) iter.Seq[int] {
	return func(yield func(int) bool) {
		rest := s
		for i := 0; i < limit; i++ {
			if len(rest) > 0 && rest[0].first == i {
				i, rest = rest[0].last, rest[1:]
			} else if !yield(i) {
				return
			}
		}
	}
}

// String is the API's form, in which a range has at least three indexes.
func (s indexSet) String() string {
	items := make([]string, len(s))
	for i, s := range s {
		items[i] = strconv.Itoa(s.first)
		if s.last == s.first+1 {
			items[i] += "," + strconv.Itoa(s.last)
		} else if s.last > s.first {
			items[i] += "-" + strconv.Itoa(s.last)
		}
	}
	return strings.Join(items, ",")
}
