// Package manager runs controllers. It owns what every controller manager needs
// and no controller should repeat: flags, leader election, one identity for each
// loop, health and metrics endpoints, RBAC output, and the worker that turns a
// sync's result into a retry, a log line and an event.
//
// A controller is a [Controller] declaration. A binary is a [Manager] passed to
// [NewCommand]. This package knows no controller and no cloud.
package manager
