// Command armsim serves the ARM simulator with the resources of a seed file, for trying a
// cloud manager against it. It prints what to set, and then each call.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/tropopause/tropopause/test/armsim"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "armsim:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	flags := flag.NewFlagSet("armsim [flags] SEED.json", flag.ContinueOnError)
	flags.SetOutput(stderr)
	address := flags.String("listen", "127.0.0.1:0", "the loopback `address` and port to serve on")
	folder := flags.String("out", "", "the `folder` for azure.json and the certificate (default: a temporary one)")
	check := flags.Bool("check", false, "list the resources that the seed makes, and exit")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() != 1 {
		return errors.New("give one seed file, after any flags; test/armsim/cmd/armsim/seed.json is an example")
	}
	seed, err := readSeed(flags.Arg(0))
	if err != nil {
		return err
	}
	calls := log.New(stderr, "", log.Ltime)
	options := seed.options
	options.Address, options.Answered = *address, func(c armsim.Call) { calls.Print(c) }
	server, err := armsim.Start(options)
	if err != nil {
		return err
	}
	defer server.Close()
	// The calls are printed, so they need not be kept.
	server.Hook(func(armsim.Call) armsim.Fault { server.ResetCalls(); return armsim.Fault{} })
	if err := seed.plant(server); err != nil {
		return err
	}
	if *check {
		resources := server.Snapshot()
		for _, key := range slices.Sorted(maps.Keys(resources)) {
			fmt.Fprintln(stdout, armsim.Text(resources[key], "location"), armsim.Text(resources[key], "id"))
		}
		return nil
	}
	if *folder == "" {
		if *folder, err = os.MkdirTemp("", "armsim"); err != nil {
			return err
		}
		defer os.RemoveAll(*folder)
	}
	if err := advertise(server, *folder, stdout); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

// advertise writes the files that a manager needs, and prints a script that sets its environment.
func advertise(server *armsim.Server, folder string, stdout io.Writer) error {
	server.SetIdentity(armsim.Identity{ClientID: "33333333-3333-3333-3333-333333333333", Managed: true, SystemAssigned: true})
	folder, err := filepath.Abs(folder)
	if err != nil {
		return err
	}
	settings, _ := json.MarshalIndent(cloudConfig(server), "", "  ")
	config, certificate := filepath.Join(folder, "azure.json"), filepath.Join(folder, "armsim.pem")
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	// The folder is the user's, and a real azure.json cannot be made again.
	if old, err := os.ReadFile(config); err == nil && !strings.Contains(string(old), `"`+ourMark+`"`) {
		return fmt.Errorf("%s is not the simulator's: give -out another folder", config)
	}
	if err := errors.Join(os.WriteFile(config, append(settings, '\n'), 0o644), os.WriteFile(certificate, server.CertificatePEM, 0o644)); err != nil {
		return err
	}
	fmt.Fprintf(stdout, "# ARM is at %s. Run the manager in this environment:\n", server.URL)
	fmt.Fprintln(stdout, "unset AZURE_FEDERATED_TOKEN_FILE AZURE_ENVIRONMENT_FILEPATH AZURE_CLIENT_ID AZURE_TENANT_ID")
	for _, entry := range append(server.ManagedIdentityEnv(), "SSL_CERT_FILE="+certificate) {
		name, value, _ := strings.Cut(entry, "=")
		fmt.Fprintf(stdout, "export %s=%s\n", name, quoted(value))
	}
	fmt.Fprintf(stdout, "# with: --cloud-provider=azure --cloud-config=%s\n", quoted(config))
	return nil
}

func quoted(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// ourMark is the userAgent by which a later run knows the file as its own.
const ourMark = "armsim"

// cloudConfig names the first resource of each kind. It leaves out "cloud", since the official
// manager goes to the real Azure if that matches no name at the endpoint.
func cloudConfig(server *armsim.Server) map[string]any {
	subscription := "/subscriptions/" + server.Subscription
	group := server.List(subscription + "/resourceGroups")[0]
	keys := map[string]any{
		"resourceManagerEndpoint": server.URL, "tenantId": server.Tenant, "subscriptionId": server.Subscription, "userAgent": ourMark,
		"useManagedIdentityExtension": true, "useInstanceMetadata": false,
		"resourceGroup": group["name"], "location": group["location"], "vmType": "vmss", "loadBalancerSku": "standard",
	}
	for key, kind := range map[string]string{"vnet": "virtualNetworks", "securityGroup": "networkSecurityGroups", "routeTable": "routeTables"} {
		if all := server.List(subscription + "/providers/Microsoft.Network/" + kind); len(all) > 0 {
			keys[key+"Name"], keys[key+"ResourceGroup"] = all[0]["name"], strings.Split(armsim.Text(all[0], "id"), "/")[4]
			if subnet := armsim.Text(all[0], "properties.subnets.0.name"); subnet != "" {
				keys["subnetName"] = subnet
			}
		}
	}
	return keys
}
