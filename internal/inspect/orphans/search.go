package orphans

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/tropopause/tropopause/internal/extension"
	"github.com/tropopause/tropopause/internal/inspect"
	"github.com/tropopause/tropopause/internal/inspect/console"
	"github.com/tropopause/tropopause/internal/phrase"
	"github.com/tropopause/tropopause/internal/unwanted"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

var isUID = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`).MatchString

// search is one run of the command.
type search struct {
	inspect.Provider
	manager extension.Manager
	out     *console.Console
	// gone is the UID of the cluster to tear down, if any.
	gone string
	// cluster is nil in a teardown that reaches none.
	cluster *inspect.Cluster
}

func (s *search) find(ctx context.Context) (*Report, error) {
	s.out.Doing("Connecting")
	uid, err := s.identify(ctx)
	if err != nil {
		return nil, err
	}
	var client kubernetes.Interface
	var config *rest.Config
	if s.cluster != nil {
		client, config = s.cluster.Client, s.cluster.Config
	}
	if _, err := s.Open(ctx, client); err != nil {
		return nil, err
	} else if !s.Cloud.OffersInventory() {
		return nil, fmt.Errorf("the provider %s cannot list what it made, so nothing can be proved an orphan", s.Cloud.Name())
	}
	s.Cloud.SetClusterUID(uid)
	if err := s.Initialize(ctx, config); err != nil {
		return nil, err
	}
	s.out.Doing("Listing what the cluster owns")
	owned, unknown, err := s.listOwned(ctx)
	if err != nil {
		return nil, err
	}
	s.out.Doing("Reading the cluster")
	wanting, err := s.read(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading what the cluster wants: %w", err)
	}
	report := &Report{ClusterUID: string(uid), Orphans: []Orphan{}, Unknown: unknown, SignsOfLife: []string{}}
	for _, r := range wanting.Among(owned) {
		report.Orphans = append(report.Orphans, Orphan{
			Kind: r.Kind, ID: r.ID, Owner: r.Owner.String(), OwnerUID: string(r.OwnerUID), Created: r.Created, owned: r,
			Proof: cmp.Or(r.Proof, "the marks of this cluster's UID and of the owner's"),
		})
	}
	slices.SortFunc(report.Orphans, func(a, b Orphan) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.ID, b.ID)) })
	if s.gone != "" && len(report.Orphans) > 0 {
		report.SignsOfLife = append(report.SignsOfLife, s.signsOfLife(ctx, report.Orphans)...)
	}
	return report, nil
}

// listOwned also returns what the provider says that it left out.
func (s *search) listOwned(ctx context.Context) (owned []cloudprovider.Owned, unknown []string, err error) {
	var mu sync.Mutex
	notices := sets.New[string]()
	owned, err = s.Cloud.ListOwned(cloudprovider.WithNotices(readOnly(ctx), func(notice cloudprovider.Notice) {
		mu.Lock()
		defer mu.Unlock()
		notices.Insert(notice.Message)
	}))
	if err != nil {
		return nil, nil, fmt.Errorf("listing what the cluster owns: %w", err)
	}
	return owned, sets.List(notices), nil
}

// readOnly keeps a provider from making repairs as it reads.
func readOnly(ctx context.Context) context.Context {
	return cloudprovider.WithForesight(ctx, func(cloudprovider.Resource, cloudprovider.Change) {})
}

// signsOfLife are reasons to doubt that a cluster is gone. Their absence proves nothing, so a
// failure to list is no error: Azure lists only the instances of Nodes.
func (s *search) signsOfLife(ctx context.Context, orphans []Orphan) (signs []string) {
	attached := slices.DeleteFunc(slices.Clone(orphans), func(o Orphan) bool { return len(o.owned.AttachedTo) == 0 })
	if len(attached) > 0 {
		signs = append(signs, fmt.Sprintf("it has %s attached, such as %s", phrase.Count(len(attached), "disk"), attached[0].ID))
	}
	var nodes []*v1.Node
	if s.cluster != nil {
		nodes, _ = inspect.List[*v1.Node](ctx, s.cluster.Client.CoreV1().Nodes().List, "")
	}
	if running, _ := s.Cloud.RunningBeside(readOnly(ctx), nodes); len(running) > 0 {
		signs = append(signs, fmt.Sprintf("the cloud has %s with its cluster ID, such as %s", phrase.Count(len(running), "running instance"), running[0]))
	}
	return signs
}

// identify returns the UID of the cluster in question. An API server that does not answer is
// no proof that its cluster is gone, so a teardown is given either none, or another cluster's.
func (s *search) identify(ctx context.Context) (_ types.UID, err error) {
	if _, err := s.manager.Config(); errors.Is(err, extension.ErrNoCluster) && s.gone != "" {
		return types.UID(s.gone), nil
	}
	if s.cluster, err = inspect.Connect(ctx, s.manager); err != nil && s.gone != "" {
		return "", fmt.Errorf("%w, or leave it out if its cluster is gone", err)
	} else if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, inspect.RequestTimeout)
	defer cancel()
	system, err := s.cluster.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("reading the cluster's UID: %w", err)
	} else if string(system.UID) == s.gone {
		return "", fmt.Errorf("the cluster %s is not gone: its API server answers; leave out --teardown", s.gone)
	}
	return cmp.Or(types.UID(s.gone), system.UID), nil
}

// read serves a teardown too: a cluster that is at hand may have taken over a disk.
func (s *search) read(ctx context.Context) (c unwanted.Cluster, err error) {
	if s.cluster == nil {
		return c, nil
	}
	core := s.cluster.Client.CoreV1()
	if c.Services, err = inspect.List[*v1.Service](ctx, core.Services("").List, ""); err != nil {
		return c, err
	}
	if c.Claims, err = inspect.List[*v1.PersistentVolumeClaim](ctx, core.PersistentVolumeClaims("").List, ""); err != nil {
		return c, err
	}
	c.Volumes, err = inspect.List[*v1.PersistentVolume](ctx, core.PersistentVolumes().List, "")
	return c, err
}
