// Package fake serves the Nimbus API from memory. Its balancers forward nothing.
package fake

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"sync"

	"example.com/nimbus/api"
)

// Region and Zone are where all servers are.
const (
	Region = "north"
	Zone   = "north-1"
)

// Cloud is one project, and its HTTP handler.
type Cloud struct {
	token  string
	routes *http.ServeMux

	mu          sync.Mutex
	servers     map[string]api.Server
	balancers   map[string]api.Balancer
	lastAddress netip.Addr
}

// New returns an empty cloud that accepts one token.
func New(token string) *Cloud {
	c := &Cloud{
		token: token, routes: http.NewServeMux(),
		servers: map[string]api.Server{}, balancers: map[string]api.Balancer{},
		lastAddress: netip.MustParseAddr("192.0.2.0"),
	}
	c.handle("GET /v1/account", func(*http.Request) (any, bool) { return api.Account{Project: "demo", Region: Region}, true })
	c.handle("GET /v1/servers", func(r *http.Request) (any, bool) {
		return slices.DeleteFunc(sorted(c.servers), func(s api.Server) bool { return s.Name != r.FormValue("name") }), true
	})
	c.handle("GET /v1/servers/{key}", get(c.servers))
	c.handle("DELETE /v1/servers/{key}", remove(c.servers))
	c.handle("PATCH /v1/servers/{key}", c.patchServer)
	c.handle("GET /v1/balancers", func(*http.Request) (any, bool) { return sorted(c.balancers), true })
	c.handle("GET /v1/balancers/{key}", get(c.balancers))
	c.handle("DELETE /v1/balancers/{key}", remove(c.balancers))
	c.handle("PUT /v1/balancers/{key}", c.putBalancer)
	return c
}

// AddServer starts a server, whose ID is made of its name.
func (c *Cloud) AddServer(name, address string) api.Server {
	server := api.Server{ID: "srv-" + name, Name: name, Type: "small", Region: Region, Zone: Zone, Address: address}
	c.Edit(func(servers map[string]api.Server, _ map[string]api.Balancer) { servers[server.ID] = server })
	return server
}

// Edit lets a test read and change the servers, by ID, and the balancers, by name.
func (c *Cloud) Edit(edit func(map[string]api.Server, map[string]api.Balancer)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	edit(c.servers, c.balancers)
}

func (c *Cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Authorization") != "Bearer "+c.token {
		reply(w, http.StatusUnauthorized, api.Error{Code: api.Unauthorized, Message: "the token is not valid"})
		return
	}
	c.routes.ServeHTTP(w, r)
}

// handler answers with a resource, or with an error if the request is malformed.
type handler func(*http.Request) (answer any, found bool)

func (c *Cloud) handle(pattern string, serve handler) {
	c.routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		c.mu.Lock()
		defer c.mu.Unlock()
		answer, found := serve(r)
		if err, malformed := answer.(error); malformed {
			reply(w, http.StatusBadRequest, api.Error{Code: "malformed", Message: err.Error()})
		} else if found {
			reply(w, http.StatusOK, answer)
		} else {
			reply(w, http.StatusNotFound, api.Error{Code: api.NotFound, Message: "there is no such resource"})
		}
	})
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // The caller may have gone.
}

func sorted[T any](table map[string]T) []T {
	values := []T{}
	for _, key := range slices.Sorted(maps.Keys(table)) {
		values = append(values, table[key])
	}
	return values
}

func get[T any](table map[string]T) handler {
	return func(r *http.Request) (any, bool) {
		value, found := table[r.PathValue("key")]
		return value, found
	}
}

func remove[T any](table map[string]T) handler {
	return func(r *http.Request) (any, bool) {
		defer delete(table, r.PathValue("key"))
		return get(table)(r)
	}
}

func (c *Cloud) patchServer(r *http.Request) (any, bool) {
	server, found := c.servers[r.PathValue("key")]
	if err := json.NewDecoder(r.Body).Decode(&server); err != nil || !found {
		return err, false
	}
	c.servers[r.PathValue("key")] = server
	return server, true
}

func (c *Cloud) putBalancer(r *http.Request) (any, bool) {
	var balancer api.Balancer
	if err := json.NewDecoder(r.Body).Decode(&balancer); err != nil {
		return err, false
	}
	balancer.Name = r.PathValue("key")
	if balancer.Address = c.balancers[balancer.Name].Address; balancer.Address == "" {
		c.lastAddress = c.lastAddress.Next()
		balancer.Address = c.lastAddress.String()
	}
	c.balancers[balancer.Name] = balancer
	return balancer, true
}
