// Workload is the program that the tests on real nodes run in pods.
//
//	workload serve     answers on TCP and UDP port 8080
//	workload get URL   prints a page
//
// The page / and every datagram are answered with "POD CLIENT-ADDRESS". Under
// /content and /size are the pod's files and block devices, by their paths.
package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	address = ":8080"
	// record is how much of a file or device is read.
	record = 512
)

func main() {
	err := errors.New("usage: workload serve | workload get URL")
	switch args := os.Args[1:]; {
	case len(args) == 1 && args[0] == "serve":
		err = serve()
	case len(args) == 2 && args[0] == "get":
		err = get(args[1])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func get(url string) error {
	response, err := (&http.Client{Timeout: 5 * time.Second}).Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(os.Stdout, response.Body)
	return err
}

func serve() error {
	pod, err := os.Hostname()
	if err != nil {
		return err
	}
	greet := func(client string) string {
		host, _, _ := net.SplitHostPort(client)
		return pod + " " + host
	}
	pages := http.NewServeMux()
	pages.Handle("GET /{$}", page(func(r *http.Request) (any, error) { return greet(r.RemoteAddr), nil }))
	pages.Handle("GET /content/{path...}", page(func(r *http.Request) (any, error) { return read("/" + r.PathValue("path")) }))
	pages.Handle("PUT /content/{path...}", page(func(r *http.Request) (any, error) { return "", write("/"+r.PathValue("path"), r.Body) }))
	pages.Handle("GET /size/{path...}", page(func(r *http.Request) (any, error) { return size("/" + r.PathValue("path")) }))

	// UDP comes first, so that a pod that is ready has both.
	udp, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	failed, stopped := make(chan error), make(chan os.Signal, 1)
	signal.Notify(stopped, syscall.SIGTERM)
	go func() { failed <- http.ListenAndServe(address, pages) }()
	go func() { failed <- answerDatagrams(udp, greet) }()
	select {
	case err := <-failed:
		return err
	case <-stopped:
		return nil
	}
}

func answerDatagrams(conn net.PacketConn, greet func(client string) string) error {
	for buffer := make([]byte, record); ; {
		_, client, err := conn.ReadFrom(buffer)
		if err != nil {
			return err
		}
		// The client notices a lost answer.
		_, _ = conn.WriteTo([]byte(greet(client.String())), client)
	}
}

type page func(*http.Request) (any, error)

func (p page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer, err := p(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	fmt.Fprint(w, answer)
}
