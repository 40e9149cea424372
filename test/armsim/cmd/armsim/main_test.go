package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tropopause/tropopause/test/armsim"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, seed string) string {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("s.json", []byte(seed), 0o600); err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	if err := run(t.Context(), []string{"-check", "s.json"}, &out, io.Discard); err != nil {
		return err.Error()
	}
	return out.String()
}

func TestASeedIsReadAsSavedOrRefusedWithItsLine(t *testing.T) {
	const (
		group = `{"id": "/resourceGroups/g", "location": "eastus2"}`
		table = `{"id": "/resourceGroups/g/providers/Microsoft.Network/routeTables/t"`
	)
	for _, c := range [][2]string{
		{"\uFEFF{\"Resources\": [\r\n" + table + "},\r\n" + `{"ID": "/resourcegroups/g", "Location": "East US 2"}]}`, "eastus2 /subscriptions/22222222-2222-2222-2222-222222222222/resourceGroups/g/providers/Microsoft.Network/routeTables/t\n"},
		{"", "s.json:1: unexpected end"},
		{"{\x00}\x00", "save the file as UTF-8"},
		{"{\n\"resources\": [\n" + group + ",\n]}", "s.json:4: invalid character ']'"},
		{`{"resource": []}`, `unknown field "resource"; the keys are`},
		{`{"resources": {}}`, "has a JSON object where it needs an array"},
		{`{"resources": []}`, "resources needs a resource group"},
		{"{\"resources\": [],\n\"Resources\": []}", `s.json:2: the key "Resources" is there twice`},
		{"{\"resources\": [\nnull]}", `s.json:2: a resource needs an "id"`},
		{"{\"resources\": [\n" + group + ",\n" + group + "]}", "s.json:3: line 2 has the same id"},
		{"{\"resources\": [\n" + group + ",\n" + table + `, "zones": ["9"]}]}`, "s.json:3: /resourceGroups/g/providers/Microsoft.Network/routeTables/t: AvailabilityZoneNotSupported"},
		{`{"behaviour": {"pollAfter": "soon"}}`, `behaviour: "soon" is no duration`},
		{`{"subscriptionId": "mine"}`, `subscriptionId is "mine"; give a GUID`},
	} {
		if got := check(t, c[0]); !strings.Contains(got, c[1]) {
			t.Errorf("%q gives %q, which lacks %q", c[0], got, c[1])
		}
	}
}

func TestAnotherAzureJSONIsNotOverwritten(t *testing.T) {
	folder := t.TempDir()
	if err := os.WriteFile(filepath.Join(folder, "azure.json"), []byte("{}"), 0o600); err != nil {
		t.Fatal(err)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := run(ended, []string{"-out", folder, "seed.json"}, io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), "not the simulator's") {
		t.Errorf("got %v", err)
	}
}

func TestWhatIsPrintedIsEnoughToCallARM(t *testing.T) {
	folder, ended := t.TempDir(), make(chan error, 1)
	ctx, cancel := context.WithCancel(t.Context())
	printed, stdout := io.Pipe()
	go func() {
		ended <- run(ctx, []string{"-out", folder, "seed.json"}, stdout, io.Discard)
		stdout.Close()
	}()
	env := map[string]string{}
	for lines := bufio.NewScanner(printed); lines.Scan() && !strings.HasPrefix(lines.Text(), "# with"); {
		name, value, _ := strings.Cut(strings.TrimPrefix(lines.Text(), "export "), "=")
		env[name] = strings.Trim(value, "'")
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(env["SSL_CERT_FILE"])))
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	get := func(address, header, value string) (body armsim.Object) {
		if !strings.HasPrefix(address, "https://127.0.0.1:") {
			t.Fatalf("%s is not on loopback", address)
		}
		request := must(http.NewRequestWithContext(ctx, http.MethodGet, address, nil))
		request.Header.Set(header, value)
		response := must(client.Do(request)) //nolint:bodyclose // It is closed below.
		defer response.Body.Close()
		if err := json.NewDecoder(response.Body).Decode(&body); err != nil {
			t.Fatal(err)
		}
		return body
	}
	var config struct{ ResourceManagerEndpoint, SubscriptionID, ResourceGroup, VnetName, SubnetName string }
	if err := json.Unmarshal(must(os.ReadFile(filepath.Join(folder, "azure.json"))), &config); err != nil {
		t.Fatal(err)
	}
	token := get(env["IDENTITY_ENDPOINT"]+"?resource="+config.ResourceManagerEndpoint, "X-IDENTITY-HEADER", env["IDENTITY_HEADER"])
	subnet := get(config.ResourceManagerEndpoint+"/subscriptions/"+config.SubscriptionID+"/resourceGroups/"+config.ResourceGroup+
		"/providers/Microsoft.Network/virtualNetworks/"+config.VnetName+"/subnets/"+config.SubnetName+"?api-version=1", "Authorization", "Bearer "+armsim.Text(token, "access_token"))
	if users := armsim.Objects(subnet, "properties.ipConfigurations"); len(users) != 4 {
		t.Errorf("the subnet should have the seed's four machines: %v", subnet)
	}
	cancel()
	if err := <-ended; err != nil {
		t.Error(err)
	}
}
