package manager

import "github.com/spf13/pflag"

// sharedFlags has the first flag of each name that a loop has added. Only that one is parsed.
type sharedFlags map[string]*pflag.Flag

// join has that flag pass its value on to any namesake in the set.
func (s sharedFlags) join(flags *pflag.FlagSet) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if first := s[flag.Name]; first != nil {
			first.Value = &relayedValue{Value: first.Value, next: flag.Value}
		} else {
			s[flag.Name] = flag
		}
	})
}

type relayedValue struct {
	pflag.Value
	next pflag.Value
}

func (v *relayedValue) Set(text string) error {
	if err := v.Value.Set(text); err != nil {
		return err
	}
	return v.next.Set(text)
}
