package connect

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/tropopause/tropopause/internal/configfile"
	"github.com/tropopause/tropopause/internal/suggest"
	"github.com/tropopause/tropopause/internal/version"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
)

// endpoints are a cloud's. A managed identity needs no login.
type endpoints struct{ manager, audience, login string }

// findCloud never falls back to the public cloud, which would be sent another's credentials.
func findCloud(ctx context.Context, wanted config.Cloud, options policy.ClientOptions) (cloud.Configuration, error) {
	found, err := findEndpoints(ctx, wanted, options)
	return cloud.Configuration{
		ActiveDirectoryAuthorityHost: found.login,
		Services:                     map[cloud.ServiceName]cloud.ServiceConfiguration{cloud.ResourceManager: {Endpoint: found.manager, Audience: found.audience}},
	}, err
}

func findEndpoints(ctx context.Context, wanted config.Cloud, options policy.ClientOptions) (found endpoints, err error) {
	if wanted.File != "" {
		if found, err = readCloudFile(wanted.File); err != nil {
			return found, fmt.Errorf("%s %s: %w", config.CloudFileVariable, wanted.File, err)
		}
		if found.login != "" || wanted.Endpoint == "" {
			return found, nil
		}
	}
	if known, ok := builtIn(cmp.Or(wanted.Name, config.PublicCloud)); ok && (wanted.Endpoint == "" || strings.EqualFold(wanted.Endpoint, known.manager)) {
		return known, nil
	}
	if wanted.Endpoint == "" {
		return found, fmt.Errorf("cloud: %s needs resourceManagerEndpoint, or the variable %s", wanted.Name, config.CloudFileVariable)
	}
	listed, err := askEndpoint(ctx, wanted, options)
	if err != nil {
		return found, fmt.Errorf("resourceManagerEndpoint %s: %w", wanted.Endpoint, err)
	}
	return endpoints{cmp.Or(found.manager, listed.manager), cmp.Or(found.audience, listed.audience), listed.login}, nil
}

func builtIn(name string) (endpoints, bool) {
	known, ok := map[string]cloud.Configuration{
		config.PublicCloud: cloud.AzurePublic, config.ChinaCloud: cloud.AzureChina, config.GovernmentCloud: cloud.AzureGovernment,
	}[name]
	manager := known.Services[cloud.ResourceManager]
	return endpoints{manager.Endpoint, manager.Audience, known.ActiveDirectoryAuthorityHost}, ok
}

func readCloudFile(path string) (found endpoints, err error) {
	file, err := os.Open(path)
	if err != nil {
		return found, errors.Unwrap(err)
	}
	defer file.Close()
	fields, err := configfile.Fields(file)
	if err != nil {
		return found, err
	}
	wanted := map[string]*string{"resourcemanagerendpoint": &found.manager, "tokenaudience": &found.audience, "activedirectoryendpoint": &found.login}
	for _, field := range fields {
		if into := wanted[strings.ToLower(field.Name)]; into != nil {
			if err := field.Decode(into); err != nil {
				return found, fmt.Errorf("line %d: %s: %w", field.Line, field.Name, err)
			}
		}
	}
	return found, found.check("resourceManagerEndpoint", "tokenAudience", "activeDirectoryEndpoint")
}

// check is given the names that the three have in their source.
func (e endpoints) check(manager, audience, login string) error {
	if _, ok := config.BaseURL(e.manager); !ok {
		return fmt.Errorf("%s must be like https://host", manager)
	}
	if e.audience == "" {
		return fmt.Errorf("%s is missing", audience)
	}
	if base, ok := config.BaseURL(e.login); e.login != "" && (!ok || base.Scheme != "https") {
		return fmt.Errorf("%s must be like https://host", login)
	}
	return nil
}

type listedCloud struct {
	Name, ResourceManager string
	Authentication        struct {
		LoginEndpoint string
		Audiences     []string
	}
}

func askEndpoint(ctx context.Context, wanted config.Cloud, options policy.ClientOptions) (endpoints, error) {
	listed, err := listClouds(ctx, wanted.Endpoint, options)
	if err != nil {
		return endpoints{}, err
	}
	i := slices.IndexFunc(listed, func(entry listedCloud) bool {
		name, _ := config.CloudName(entry.Name)
		return wanted.Name == "" || strings.EqualFold(name, wanted.Name)
	})
	if i < 0 {
		var names []string
		for _, entry := range listed {
			names = append(names, entry.Name)
		}
		return endpoints{}, fmt.Errorf("its metadata lacks the cloud %s; %s", wanted.Name, suggest.Hint(wanted.Name, names))
	}
	entry := listed[i]
	found := endpoints{cmp.Or(entry.ResourceManager, wanted.Endpoint), cmp.Or(entry.Authentication.Audiences...), entry.Authentication.LoginEndpoint}
	if err := found.check("resourceManager", "authentication.audiences", "authentication.loginEndpoint"); err != nil {
		return endpoints{}, fmt.Errorf("in its metadata, %w", err)
	}
	if strings.HasPrefix(wanted.Endpoint, "https:") && !strings.HasPrefix(strings.ToLower(found.manager), "https:") {
		return endpoints{}, errors.New("its metadata names a resourceManager without https, which is not given our tokens")
	}
	return found, nil
}

func listClouds(ctx context.Context, endpoint string, options policy.ClientOptions) (listed []listedCloud, err error) {
	req, err := runtime.NewRequest(ctx, http.MethodGet, endpoint+"/metadata/endpoints?api-version=2019-05-01")
	if err != nil {
		return nil, err
	}
	runtime.SkipBodyDownload(req)
	reply, err := runtime.NewPipeline("tropopause", version.String(), runtime.PipelineOptions{}, &options).Do(req)
	if err != nil {
		return nil, fmt.Errorf("asking for its metadata: %w", withoutURL(err))
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("asking for its metadata: HTTP %d; check that it is the address of Azure Resource Manager", reply.StatusCode)
	}
	text, err := configfile.ReadFrom(reply.Body)
	if err != nil {
		return nil, fmt.Errorf("reading its metadata: %w", err)
	}
	if json.Unmarshal(text, &listed) != nil || len(listed) == 0 {
		return nil, errors.New("its metadata is no list of clouds; check that it is the address of Azure Resource Manager")
	}
	return listed, nil
}
