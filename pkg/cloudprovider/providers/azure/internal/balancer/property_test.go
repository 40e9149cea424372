package balancer

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/annotation"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
)

// wish is a Service in a few words. Each of three Services has ports of its own, so that
// they can share an address.
type wish struct {
	Internal, Pinned, Direct, Restricted, Deny, Additional bool
	Ports                                                  uint8
}

func (w wish) apply(service *v1.Service, index int, pins map[bool]string) {
	base := 100 * (index + 1)
	service.Annotations, service.Spec.LoadBalancerSourceRanges, service.Spec.LoadBalancerIP = nil, nil, ""
	edit(service, with(annotation.AllowAddressChange, "true"), ports([][]string{
		{fmt.Sprint("TCP/", base)}, {fmt.Sprint("TCP/", base+1)}, {fmt.Sprint("TCP/", base), fmt.Sprint("TCP/", base+1), fmt.Sprint("UDP/", base)},
	}[w.Ports%3]...))
	for change, wanted := range map[*option]bool{
		&private: w.Internal, new(at(pins[w.Internal])): w.Pinned, &noFloatingIP: w.Direct, new(from("10.0.0.0/8")): w.Restricted,
		&denyRest: w.denies(), new(with("azure-additional-public-ips", "192.0.2.9")): w.Additional,
	} {
		if wanted {
			(*change)(service)
		}
	}
}

func (w wish) denies() bool { return w.Deny && w.Restricted }

func (w wish) allows(service *v1.Service, node string) (lines []string) {
	source := map[bool]string{false: "Internet", true: "10.0.0.0/8"}[w.Restricted]
	for i, ingress := range service.Status.LoadBalancer.Ingress {
		for _, port := range service.Spec.Ports {
			to, number := ingress.IP, port.Port
			if w.Direct {
				if number = port.NodePort; i == 0 {
					to = node
				}
			}
			if !w.Internal || w.Restricted {
				lines = append(lines, fmt.Sprintf("%s Allow %s/%d from %s", to, transport(port.Protocol), number, source))
			}
		}
	}
	return lines
}

// Whatever the edits, each goes as planned, exactly the wanted ports are open, and no Service
// disturbs another. Deleting them all leaves nothing, and neither does a teardown.
func TestAnyEditsConverge(t *testing.T) {
	var runs errgroup.Group
	runs.SetLimit(32)
	proptest.Check(t, func(rt *rapid.T) {
		type step struct {
			wish
			service int
			delete  bool
		}
		steps := rapid.SliceOfN(rapid.Custom(func(rt *rapid.T) step {
			return step{rapid.Make[wish]().Draw(rt, "wish"), rapid.IntRange(0, 2).Draw(rt, "service"), rapid.IntRange(0, 5).Draw(rt, "fate") == 5}
		}), 3, 6).Draw(rt, "steps")
		// Trials mostly wait for polls, so they run side by side, and are not shrunk.
		runs.Go(func() error {
			t.Run("", func(t *testing.T) {
				t.Logf("%+v", steps)
				s := emptyScene(t, azuretest.Start(t))
				machine := s.AddVM("vm")
				s.join(machine)
				s.restart(byIP)
				pins := map[bool]string{false: s.usersIP(s.Group, "own"), true: "10.224.9.9"}
				before, live, wishes := s.Snapshot(), map[int]*v1.Service{}, map[int]wish{}
				for _, step := range steps {
					if live[step.service] == nil {
						live[step.service] = service(fmt.Sprint("s", step.service))
					}
					if one := live[step.service]; step.delete {
						s.remove(one)
						delete(live, step.service)
					} else {
						wishes[step.service] = step.wish
						step.apply(one, step.service, pins)
						s.ensureAsPlanned(one)
					}
					var want []string
					for index, one := range live {
						want = append(want, wishes[index].allows(one, machine.IPv4)...)
						// A denial on a shared address does not say whose it is, and waits for the next sync.
						same(t, "the plan of "+one.Name, slices.DeleteFunc(s.planOf(one), func(change string) bool {
							return strings.HasPrefix(change, "stop denying") && !wishes[index].denies()
						}))
					}
					same(t, "openings", slices.DeleteFunc(s.openings(), func(line string) bool { return line[len(line)-1] == '*' }), want...)
				}
				if len(steps)%2 == 0 {
					s.remove(slices.Collect(maps.Values(live))...)
				} else {
					s.tearDown()
				}
				s.WantUnchanged(before)
			})
			return nil
		})
	})
	_ = runs.Wait()
}
