package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

func (s *scene) describer() cloudprovider.Describer { return s.provider.(cloudprovider.Describer) }

func (s *scene) describeCloud() call {
	return read("DescribeCloud", func(ctx context.Context) (any, error) { return s.describer().DescribeCloud(ctx, s.ClusterName) })
}

func (s *scene) describeBalancer(service *v1.Service) call {
	return read("DescribeLoadBalancer", func(ctx context.Context) (any, error) {
		return s.describer().DescribeLoadBalancer(ctx, s.ClusterName, service)
	}, service)
}

func (s *scene) describeVolume(c *claim) call {
	return read("DescribeVolume", func(ctx context.Context) (any, error) { return s.describer().DescribeVolume(ctx, c.disk.ID) })
}

func describeStory(s *scene, _ int) []call {
	nodes, calls := s.nodes(1), []call{s.describeCloud()}
	if hasBalancers(s.provider) {
		service := s.newService()
		s.must(s.ensureBalancer(service.DeepCopy(), nodes))
		calls = append(calls, s.describeBalancer(service))
	}
	if offers[cloudprovider.Volumes](s.provider) {
		calls = append(calls, s.describeVolume(s.newDisk()))
	}
	return calls
}

func describerChecks() capability {
	tale := story(describeStory)
	return capability{"Describer", offers[cloudprovider.Describer], append([]check{{
		name: "Region",
		harm: "The doctor command would report a wrong region on a healthy cluster.",
		run: func(s *scene) {
			want := s.node(0).Labels[v1.LabelTopologyRegion]
			if got := ask[cloudprovider.Location](s, s.describeCloud()).Region; got != "" && want != "" && got != want {
				failf("DescribeCloud gives the region %q, and the Nodes have %q", got, want)
			}
		},
	}, {
		name: "Credentials", needs: []hook{intercept},
		harm: "The doctor command would pass credentials that are rejected, or blame good ones for an outage.",
		run: func(s *scene) {
			s.must(s.describeCloud())
			if err := s.errorOf(s.describeCloud(), RejectCredentials); !errors.Is(err, cloudprovider.ErrCredentials) {
				failf("with rejected credentials, DescribeCloud returned the error %v; want one that wraps ErrCredentials", err)
			}
			s.restart()
			if err := s.errorOf(s.describeCloud(), Refuse); err == nil || errors.Is(err, cloudprovider.ErrCredentials) {
				failf("in an outage, DescribeCloud returned the error %v; want one that does not wrap ErrCredentials", err)
			}
		},
	}, {
		name: "Balancers", applies: hasBalancers,
		harm: "The doctor and plan commands would not show what a Service has, or what its deletion would remove.",
		run: func(s *scene) {
			service := s.newService()
			s.mustShow(s.describeBalancer(bare(service)), s.ensureBalancer(service, s.nodes(1)), s.deleteBalancer(service))
		},
	}, {
		name: "Disks", applies: offers[cloudprovider.Volumes],
		harm: "The doctor command could not tell a disk that is there from one that is gone.",
		run: func(s *scene) {
			c := s.newClaim()
			s.mustShow(s.describeVolume(c), s.createVolume(c), s.deleteVolume(c))
		},
	}, {
		name: "Secrets", needs: []hook{secret, intercept},
		harm: "The credentials would be in the output of the doctor command, which people paste into bug reports.",
		run: func(s *scene) {
			for _, c := range tale(s, 0) {
				if shown := fmt.Sprint(s.must(c), s.errorOf(c, RejectCredentials)); strings.Contains(shown, s.Secret) {
					failf("an answer or an error of %s shows Cloud.Secret", c.name)
				}
				s.restart()
			}
		},
	}, tale.arguments(), tale.readOnly()}, tale.callChecks("While the cloud's API fails, the doctor command would say that resources are gone.")...)}
}

func (s *scene) errorOf(c call, fault Fault) (err error) {
	s.during(always(fault), func() { _, err = s.once(c) })
	return err
}

// mustShow follows the description of something from its creation to its deletion.
func (s *scene) mustShow(describe, create, remove call) {
	s.must(create)
	s.restart()
	shown := ask[[]cloudprovider.Resource](s, describe)
	if len(shown) == 0 || slices.ContainsFunc(shown, func(r cloudprovider.Resource) bool { return r.Kind == "" || r.ID == "" }) {
		failf("after %s, %s shows %s; want resources that each have a kind and an ID", create.name, describe.name, text(shown))
	}
	s.must(remove)
	if shown = ask[[]cloudprovider.Resource](s, describe); len(shown) > 0 {
		failf("after %s, %s still shows %s", remove.name, describe.name, text(shown))
	}
}
