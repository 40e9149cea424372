package instances

import (
	"context"
	"fmt"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/tropopause/tropopause/internal/coalesce"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

const zoneIDLabel = "topology.k8s.aws/zone-id"

// zones knows each zone's id, which never changes within an account. It reads them
// again only for a zone that it has not heard of.
type zones struct {
	account *account.Account
	// reads takes the zones that callers need. An empty name stands for any.
	reads coalesce.Merger[string, struct{}]

	mu  sync.Mutex
	ids map[string]string
}

func newZones(a *account.Account) *zones {
	z := &zones{account: a, ids: map[string]string{}}
	z.reads.Serve = z.serve
	return z
}

// id is empty if the zone is not known, or EC2 gives it none.
func (z *zones) id(zone string) string {
	z.mu.Lock()
	defer z.mu.Unlock()
	return z.ids[zone]
}

func (z *zones) knows(zone string) bool {
	z.mu.Lock()
	defer z.mu.Unlock()
	_, known := z.ids[zone]
	return known || zone == "" && len(z.ids) > 0
}

func (z *zones) learnOnce(ctx context.Context) error { return z.learn(ctx, "") }

func (z *zones) learn(ctx context.Context, zone string) error {
	if z.knows(zone) {
		return nil
	}
	if _, err := z.reads.Ask(ctx, zone); err != nil {
		return fmt.Errorf("reading the zones for the label %s: %w", zoneIDLabel, err)
	}
	if !z.knows(zone) {
		return fmt.Errorf("EC2 does not list the zone %q in %s, so the label %s cannot be set", zone, z.account.Region, zoneIDLabel)
	}
	return nil
}

func (z *zones) serve(ctx context.Context, needed []string) (none struct{}, err error) {
	missing := false
	for _, zone := range needed {
		missing = missing || !z.knows(zone)
	}
	if !missing {
		return none, nil
	}
	reply, err := z.account.EC2.DescribeAvailabilityZones(ctx, &ec2.DescribeAvailabilityZonesInput{})
	if err != nil {
		return none, err
	}
	z.mu.Lock()
	defer z.mu.Unlock()
	for _, zone := range reply.AvailabilityZones {
		if name := aws.ToString(zone.ZoneName); name != "" {
			z.ids[name] = aws.ToString(zone.ZoneId)
		}
	}
	return none, nil
}
