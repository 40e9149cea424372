package cloudprovider

import "io"

// ConfigChecker judges the text of --cloud-config, or nil if there is none, without
// making any request. Its error joins every mistake, each with its line. The report's
// warnings count even then.
type ConfigChecker func(config io.Reader) (ConfigReport, error)

// ConfigReport is what a provider makes of its configuration. It holds no secret.
type ConfigReport struct {
	// Settings are all that would take effect, defaults included.
	Settings []Setting
	// Warnings describe what is ignored, such as an unknown key.
	Warnings []string
}

// Setting is one effective value.
type Setting struct {
	Name, Value string
	// Source is where the value comes from, such as "line 3" or "default".
	Source string
}
