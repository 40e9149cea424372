//go:build official

package aws

import (
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
)

func TestOfficialDeletesANodeOnDoubtAndOursDoesNot(t *testing.T) {
	for name, each := range map[string]struct {
		reply awstest.Fault
		event string
	}{
		"a reply with no content":  {awstest.Fault{Empty: true}, "InstanceCheckFailed"},
		"a reply with no instance": {awstest.Fault{NoItems: true}, "NodeDeletionHeld"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newContest(t)
			machines := c.cloud.Launch(2)
			ready, notReady := c.Nodes.Create(machines[0].Node()).Name, c.Nodes.Create(machines[1].Node()).Name
			c.SetReady(ready, v1.ConditionTrue)
			c.SetReady(notReady, v1.ConditionUnknown)
			c.cloud.Inject(func(call awstest.Call) *awstest.Fault {
				if call.Action == "ec2:DescribeInstances" {
					return &each.reply
				}
				return nil
			})
			args := c.alone("cloud-node-lifecycle")

			// The Node's youth is not to be what saves it.
			stop := c.startOurs(append(slices.Clone(args), "--node-deletion-min-age=0")...)
			c.WaitForEvent(notReady, each.event)
			stop()
			if c.Nodes.Gone(notReady)() == nil {
				t.Fatal("ours deleted the Node")
			}

			c.startOfficial(args...)
			c.Eventually("the official manager deletes the Node of a running instance", c.Nodes.Gone(notReady))
		})
	}
}

// The official manager derives a target group's name from its probe, and ours edits a probe in place.
func TestOfficialNeedsAnotherIntervalToUndoOurEditOfAProbe(t *testing.T) {
	c := newContest(t)
	c.Nodes.Create(c.cloud.Launch(1)[0].Node())
	args := c.alone("service")
	stop := c.startOurs(args...)
	web := c.addServices("", []sample{{"web", map[string]string{"type": "nlb"}, v1.ServiceSpec{Ports: []v1.ServicePort{{Port: 80}}}}})
	c.editServices(web, func(service *v1.Service) { service.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal })
	stop()

	c.await(ensured, web, func() { c.startOfficial(args...) })
	c.Services.Edit("web", func(service *v1.Service) { service.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyCluster })
	if event := c.WaitForEvent("web", "SyncLoadBalancerFailed"); !strings.Contains(event.Message, "DuplicateTargetGroupName") {
		t.Errorf("the event says %q", event.Message)
	}
	c.editServices(web, func(service *v1.Service) { service.Annotations[annotationPrefix+"healthcheck-interval"] = "20" })
}

// EC2 documents no protocol tls for a rule, but moto takes it.
func TestOfficialSpoilsTheGroupOfATLSListener(t *testing.T) {
	c := newContest(t)
	c.Nodes.Create(c.cloud.Launch(1)[0].Node())
	args := c.commandLine([]string{managedGroups, "[Tropopause]", "SharedNodeRule = false"}, "--controllers=service", "--leader-elect=false")
	protocols := func() (found []string) {
		for _, line := range c.cloud.Contents() {
			// Such as: rule of GROUP tcp 443-443 SOURCE
			if words := strings.Fields(line); slices.Contains(words, "443-443") {
				found = append(found, words[3])
			}
		}
		return found
	}
	stop := c.startOurs(args...)
	certificate, spec := c.cloud.AddCertificate(), v1.ServiceSpec{Ports: []v1.ServicePort{{Port: 443}}}
	web := c.addServices("", []sample{
		{"managed", map[string]string{"type": "nlb", "ssl-cert": certificate}, spec},
		// Neither manager writes a rule for this one's listener.
		{"given", map[string]string{"type": "nlb", "ssl-cert": certificate, "security-groups": c.cloud.AddGroup("given", nil)}, spec},
	})
	stop()
	c.wantSame("our rule for the listener", []string{"tcp"}, protocols())
	c.await(ensured, web, func() { c.startOfficial(args...) })
	c.wantSame("the official rule for the listener", []string{"tls"}, protocols())
}
