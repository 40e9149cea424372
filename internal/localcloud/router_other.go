//go:build !linux

package localcloud

import "io"

type router struct {
	network
	io.Closer
}

func openRouter() (*router, error) { return nil, checkPlatform() }
