package armsim

import (
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"time"
)

const group = "/subscriptions/22222222-2222-2222-2222-222222222222/resourceGroups/Group"

// expand lets a test write NET and CMP for the providers' paths, and ' for ".
var expand = strings.NewReplacer(
	"SUBNET", group+"/providers/Microsoft.Network/virtualNetworks/vnet/subnets/nodes", "LB", group+"/providers/Microsoft.Network/loadBalancers/lb",
	"NET", group+"/providers/Microsoft.Network", "CMP", group+"/providers/Microsoft.Compute", "'", `"`,
).Replace

type scene struct {
	*Server
	t      *testing.T
	client *http.Client
	token  string
}

type answer struct {
	status int
	header http.Header
	body   Object
}

func (a answer) String() string {
	return strings.TrimSpace(string(number(a.status)) + " " + Text(a.body, "error.code"))
}

const (
	frontend = `{'name':'f','properties':{'publicIPAddress':{'id':'NET/publicIPAddresses/ip'}}}`
	inPool   = `'loadBalancerBackendAddressPools':[{'id':'LB/backendAddressPools/pool'}]`
)

func balancer(frontends, rest string) string {
	return `{'location':'eastus2','sku':{'name':'Standard'},'properties':{'frontendIPConfigurations':[` + frontends + `]` + rest + `}}`
}

func nic(properties string) string {
	return `{'location':'eastus2','properties':{'ipConfigurations':[{'name':'c','properties':{'subnet':{'id':'SUBNET'},` + properties + `}}]}}`
}

func nicModels(properties string) string {
	return `{'networkInterfaceConfigurations':[{'name':'n','properties':{'ipConfigurations':[{'name':'c','properties':{'subnet':{'id':'SUBNET'},` + properties + `}}]}}]}`
}

// newScene has a balancer with a public IP and a pool, a VM in the pool, a set of two instances, and two disks.
func newScene(t *testing.T) *scene {
	server, err := Start(Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	s := &scene{server, t, server.Client(), server.IssueToken("client")}
	s.Tune(func(b *Behaviour) { b.ExactCase, b.Unattended = true, time.Hour })
	s.seed(group, `{'location':'eastus2'}`)
	s.seed("NET/virtualNetworks/vnet", `{'properties':{'addressSpace':{'addressPrefixes':['10.0.0.0/16']},'subnets':[{'name':'nodes','properties':{'addressPrefix':'10.0.0.0/24'}}]}}`)
	s.seed("NET/publicIPAddresses/ip", `{'properties':{'dnsSettings':{'domainNameLabel':'taken'}}}`)
	s.seed("LB", balancer(frontend, `,'backendAddressPools':[{'name':'pool'}]`))
	s.seed("NET/networkInterfaces/nic", nic(inPool))
	s.seed("CMP/virtualMachines/vm", `{'zones':['1'],'properties':{'hardwareProfile':{'vmSize':'Standard_D2s_v3'},'networkProfile':{'networkInterfaces':[{'id':'NET/networkInterfaces/nic'}]}}}`)
	s.seed("CMP/virtualMachineScaleSets/set", `{'zones':['1'],'sku':{'name':'Standard_D2s_v3','capacity':2},'properties':{'virtualMachineProfile':{'networkProfile':`+nicModels(`'primary':true`)+`}}}`)
	for _, zone := range []string{"1", "2"} {
		s.seed("CMP/disks/d"+zone, `{'zones':['`+zone+`'],'properties':{'diskSizeGB':8,'creationData':{'createOption':'Empty'}}}`)
	}
	return s
}

func (s *scene) seed(id, body string) {
	s.t.Helper()
	if err := s.Put(expand(id), expand(body)); err != nil {
		s.t.Fatal(err)
	}
}

func (s *scene) text(id, path string) string { return Text(s.Get(expand(id)), path) }

// send takes headers as names and values in turn.
func (s *scene) send(method, address, body string, headers ...string) answer {
	s.t.Helper()
	if !strings.HasPrefix(address, "https:") {
		path, query, _ := strings.Cut(address, "?")
		address = s.URL + expand(path) + "?api-version=1&" + query
	}
	request, err := http.NewRequestWithContext(s.t.Context(), method, address, strings.NewReader(expand(body)))
	if err != nil {
		s.t.Fatal(err)
	}
	request.Header.Set("Authorization", "Bearer "+s.token)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := s.client.Do(request)
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	parsed, _ := parse(text)
	return answer{response.StatusCode, response.Header, parsed}
}

// outcome polls an operation once, and returns its status and error code.
func (s *scene) outcome(accepted answer) string {
	s.t.Helper()
	if accepted.header.Get("Azure-AsyncOperation") == "" {
		s.t.Fatalf("%s has no operation: %v", accepted, accepted.body)
	}
	body := s.send("GET", accepted.header.Get("Azure-AsyncOperation"), "").body
	return strings.TrimSpace(Text(body, "status") + " " + Text(body, "error.code"))
}

func (s *scene) write(method, address, body string) {
	s.t.Helper()
	s.want(method+" "+address, s.outcome(s.send(method, address, body)), "Succeeded")
}

func (s *scene) want(what string, got, want any) {
	s.t.Helper()
	if a, ok := got.(answer); ok {
		got = a.String()
	}
	if !reflect.DeepEqual(got, want) {
		s.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
