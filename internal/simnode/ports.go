package simnode

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const kubeProxyHealthPort = 10256

type portKind int

const (
	tcpNodePort portKind = iota
	udpNodePort
	nodeHealth
	serviceHealth
)

type port struct {
	kind   portKind
	number int32
	// service is the cache key of the Service whose health is reported.
	service string
}

// syncPorts opens and closes ports to match the Services.
func (n *node) syncPorts() error {
	wanted := map[port]bool{{kind: nodeHealth, number: kubeProxyHealthPort}: true}
	for _, service := range listOf[*v1.Service](n.services) {
		if number := service.Spec.HealthCheckNodePort; number != 0 {
			wanted[port{kind: serviceHealth, number: number, service: service.Namespace + "/" + service.Name}] = true
		}
		for _, p := range service.Spec.Ports {
			switch {
			case p.NodePort == 0:
			case p.Protocol == v1.ProtocolTCP:
				wanted[port{kind: tcpNodePort, number: p.NodePort}] = true
			case p.Protocol == v1.ProtocolUDP:
				wanted[port{kind: udpNodePort, number: p.NodePort}] = true
			}
		}
	}
	for p, closePort := range n.ports {
		if !wanted[p] {
			closePort()
			delete(n.ports, p)
		}
	}
	var errs []error
	for p := range wanted {
		if n.ports[p] == nil {
			if err := n.openPort(p); err != nil {
				errs = append(errs, err)
			}
		}
	}
	// In a fixed order, the same failures are logged once.
	slices.SortFunc(errs, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return errors.Join(errs...)
}

func (n *node) closePorts() {
	for _, closePort := range n.ports {
		closePort()
	}
}

func (n *node) openPort(p port) error {
	address := netip.AddrPortFrom(n.IP, uint16(p.number))
	if p.kind == udpNodePort {
		conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
		if err != nil {
			return err
		}
		go n.answerUDP(conn)
		n.ports[p] = func() { conn.Close() }
		return nil
	}
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
	if err != nil {
		return err
	}
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.WriteHeader(n.statusFor(p, r.URL.Path))
		fmt.Fprintln(w, n.Name)
	})}
	// Serve returns only once the server is closed.
	go func() { _ = server.Serve(listener) }()
	n.ports[p] = func() {
		server.Close()
		// The server does not know of the listener until Serve has begun.
		listener.Close()
	}
	return nil
}

func (n *node) answerUDP(conn *net.UDPConn) {
	discard := make([]byte, 1)
	for {
		_, client, err := conn.ReadFromUDPAddrPort(discard)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil {
			// UDP may lose a datagram.
			_, _ = conn.WriteToUDPAddrPort([]byte(n.Name+"\n"), client)
		}
	}
}

func (n *node) statusFor(p port, path string) int {
	switch {
	case p.kind == nodeHealth && path != "/healthz" && path != "/livez":
		return http.StatusNotFound
	case p.kind == serviceHealth && !n.hasReadyPod(p.service):
		return http.StatusServiceUnavailable
	}
	return http.StatusOK
}

// hasReadyPod matches the Service's selector itself, so that it needs no
// EndpointSlice controller.
func (n *node) hasReadyPod(serviceKey string) bool {
	object, _, _ := n.services.GetByKey(serviceKey)
	service, ok := object.(*v1.Service)
	if !ok || len(service.Spec.Selector) == 0 {
		return false
	}
	selector := labels.SelectorFromValidatedSet(service.Spec.Selector)
	return slices.ContainsFunc(listOf[*v1.Pod](n.pods), func(pod *v1.Pod) bool {
		return pod.Namespace == service.Namespace && selector.Matches(labels.Set(pod.Labels)) &&
			pod.DeletionTimestamp == nil && hasCondition(pod, v1.PodReady)
	})
}
