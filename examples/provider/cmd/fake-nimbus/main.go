// Command fake-nimbus serves a fake cloud on loopback, and prints a cloud config for it.
//
//	fake-nimbus NAME=ADDRESS... > cloud.yaml
package main

import (
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"

	"example.com/nimbus/fake"
)

func main() {
	fmt.Fprintln(os.Stderr, "fake-nimbus:", serve(os.Args[1:]))
	os.Exit(1)
}

func serve(servers []string) error {
	token := rand.Text()
	cloud := fake.New(token)
	for _, server := range servers {
		name, address, _ := strings.Cut(server, "=")
		if net.ParseIP(address) == nil {
			return fmt.Errorf("%q is not a server: write it as node-1=10.0.0.1", server)
		}
		cloud.AddServer(name, address)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Printf("endpoint: http://%s\ntoken: %s\nclusterID: demo\n", listener.Addr(), token)
	return http.Serve(listener, cloud)
}
