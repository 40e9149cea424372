package armsim

import (
	"net/url"
	"strings"
	"testing"
	"time"
)

const (
	table      = "NET/routeTables/t"
	emptyTable = `{'location':'eastus2'}`
	routedOnce = `{'location':'eastus2','tags':{'a':'b'},'properties':{'routes':[{'name':'r','properties':{'addressPrefix':'10.1.0.0/24','nextHopType':'None','novel':9007199254740993}}]}}`
	state      = "properties.provisioningState"
)

func TestOnlyLoopbackIsServedOrReached(t *testing.T) {
	if s, err := Start(Options{Address: "0.0.0.0:0"}); err == nil {
		s.Close()
		t.Error("it listens on every address")
	}
	one, other := newScene(t), newScene(t)
	if _, err := one.client.Get(other.URL); err == nil || !strings.Contains(err.Error(), "only the simulator") { //nolint:bodyclose // There is no reply.
		t.Errorf("a client of one simulator, sent to another: %v", err)
	}
}

func TestNetworkReplacesAndComputeMerges(t *testing.T) {
	s := newScene(t)
	s.write("PUT", table, routedOnce)
	s.want("an unknown field", At(s.send("GET", table+"/routes/R", "").body, "properties.novel"), number(9007199254740993))
	before := s.Snapshot()
	s.write("PUT", table, emptyTable)
	s.want("routes", s.List(expand(table+"/routes")), []Object(nil))
	s.want("the last change", before.Diff(s.Snapshot())[8], keyOf(expand(table))+`: tags.a was "b", is absent`)

	s.write("PUT", "CMP/virtualMachines/vm", attach("d1 'lun':3"))
	s.want("the size", s.text("CMP/virtualMachines/vm", "properties.hardwareProfile.vmSize"), "Standard_D2s_v3")
}

func TestETagsGuardWritesAndFollowReferrers(t *testing.T) {
	s := newScene(t)
	etag := s.send("GET", "LB", "").header.Get("ETag")
	s.want("a child's", s.text("LB/backendAddressPools/pool", "etag"), etag)
	s.write("PUT", "NET/networkInterfaces/nic", nic(`'primary':true`))
	s.want("after a member has left", s.send("PUT", "LB", balancer(frontend, ""), "If-Match", etag), "412 PreconditionFailed")
	s.want("creating again", s.send("PUT", "LB", balancer(frontend, ""), "If-None-Match", "*"), "412 PreconditionFailed")
	ofAddress := s.text("NET/publicIPAddresses/ip", "etag")
	s.want("with the new one", s.outcome(s.send("DELETE", "LB", "", "If-Match", s.text("LB", "etag"))), "Succeeded")
	s.want("the freed address", s.send("DELETE", "NET/publicIPAddresses/ip", "", "If-Match", ofAddress), "412 PreconditionFailed")
}

func TestAnOperationEndsByPollsOrByItself(t *testing.T) {
	s := newScene(t)
	s.Tune(func(b *Behaviour) { b.Polls = 2 })
	accepted := s.send("PUT", table, emptyTable)
	s.want("a second write", s.send("PUT", table, routedOnce), "429 RetryableError")
	s.want("polls", []string{s.outcome(accepted), s.outcome(accepted), s.text(table, state), s.outcome(accepted)}, []string{"InProgress", "InProgress", "Updating", "Succeeded"})

	s.Tune(func(b *Behaviour) { b.Unattended = time.Millisecond })
	s.want("a deletion that nobody polls", s.send("DELETE", table, ""), "202")
	s.eventually(func() bool { return s.Get(expand(table)) == nil })
}

func (s *scene) eventually(holds func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatal("the condition never held")
		}
	}
}

func TestAHeldOperationWaitsOrIsSuperseded(t *testing.T) {
	s := newScene(t)
	s.Tune(func(b *Behaviour) { b.Supersede = true })
	release := make(chan struct{})
	s.Once("PUT", "routeTables", Fault{When: Hold, Until: release})
	s.Once("PUT", "routeTables", Fault{When: Hold, Until: release})
	first, second := s.send("PUT", table, emptyTable), s.send("PUT", table, routedOnce)
	s.Settle()
	s.want("both", []string{s.outcome(first), s.outcome(second)}, []string{"Canceled Canceled", "InProgress"})
	close(release)
	s.eventually(func() bool { return s.outcome(second) == "Succeeded" })
}

func TestEachFaultLeavesItsOwnState(t *testing.T) {
	for moment, want := range map[Moment][3]string{
		Before: {"500 InternalServerError", "Succeeded", ""}, After: {"500 InternalServerError", "Succeeded", "b"},
		Late: {"200", "Failed", "b"}, LateUndone: {"200", "Failed", ""},
	} {
		s := newScene(t)
		s.seed(table, emptyTable)
		s.Once("PUT", "routeTables", Fault{When: moment})
		answer := s.send("PUT", table, routedOnce)
		s.Settle()
		s.want(string(moment), [3]string{answer.String(), s.text(table, state), s.text(table, "tags.a")}, want)
	}
}

func TestAHookCanActWhileACallHangs(t *testing.T) {
	for moment, acted := range map[Moment]bool{Hang: false, HangAfter: true} {
		s := newScene(t)
		release, done := make(chan struct{}), make(chan answer)
		arrived := s.Once("PUT", "routeTables", Fault{When: moment, Until: release})
		go func() { done <- s.send("PUT", table, emptyTable) }()
		<-arrived
		s.eventually(func() bool { return (s.Get(expand(table)) != nil) == acted })
		s.seed(table, routedOnce)
		close(release)
		s.want(string(moment), <-done, map[bool]string{true: "201", false: "200"}[acted])
	}
}

func TestPagesSkipNothingWhenAnItemGoes(t *testing.T) {
	s := newScene(t)
	s.seed("CMP/virtualMachineScaleSets/set", `{'sku':{'capacity':4}}`)
	s.Tune(func(b *Behaviour) { b.PageSize, b.EmptyPages, b.ExactCase = 2, true, false })
	var pages []string
	groups := map[string]bool{}
	for next := "CMP/virtualMachineScaleSets/set/virtualMachines?$expand=instanceView"; next != ""; {
		page, names := s.send("GET", next, "").body, ""
		for _, instance := range Objects(page, "value") {
			names += Text(instance, "instanceId") + strings.TrimPrefix(Text(instance, "properties.instanceView.statuses.1.code"), "PowerState")
			groups[nameOf(groupOf(Text(instance, "id")))] = true
			visit("", instance["properties"], func(_ string, o Object) { groups[nameOf(groupOf(Text(o, "id")))] = true })
			s.want("removing", s.Remove(Text(instance, "id")), nil)
		}
		pages, next = append(pages, names), Text(page, "nextLink")
	}
	s.want("pages", pages, []string{"", "0/running1/running", "", "2/running3/running"})
	s.want("spellings", groups["GROUP"] && groups["group"] && groups["Group"], true)
}

func TestVMsAreListedWithStatusOnlyAsAzureAllows(t *testing.T) {
	s := newScene(t)
	s.seed("CMP/virtualMachineScaleSets/flex", `{'properties':{'orchestrationMode':'Flexible'}}`)
	filtered := "CMP/virtualMachines?$expand=instanceView&$filter=" + url.QueryEscape("'virtualMachineScaleSet/id' eq '"+expand("CMP/virtualMachineScaleSets/FLEX")+"'")
	power := func(address string) string {
		return Text(s.send("GET", address, "").body, "value.0.properties.instanceView.statuses.1.code")
	}
	s.want("stopping", s.SetPower(expand("CMP/virtualMachines/vm"), "stopped"), nil)
	s.want("an empty set", power(filtered), "")
	s.seed("CMP/virtualMachines/vm", `{'properties':{'virtualMachineScaleSet':{'id':'CMP/virtualMachineScaleSets/flex'}}}`)
	s.want("a flexible set", power(filtered), "PowerState/stopped")
	s.want("the subscription", power(subscriptionOf(group)+"/providers/Microsoft.Compute/virtualMachines?statusOnly=true"), "PowerState/stopped")
	s.want("a plain list", power("CMP/virtualMachines"), "")
	s.want("no filter", s.send("GET", "CMP/virtualMachines?$expand=instanceView", ""), "400 BadRequest")
}

func TestPoolsHoldNICsUntilTheyAreMigrated(t *testing.T) {
	s := newScene(t)
	members := func() (all []string) {
		for _, m := range s.Members(expand("LB/backendAddressPools/pool")) {
			all = append(all, m.Address+" "+nameOf(m.Machine))
		}
		return all
	}
	s.write("PUT", "CMP/virtualMachineScaleSets/set", `{'sku':{'capacity':3},'properties':{'virtualMachineProfile':{'networkProfile':`+nicModels(inPool)+`}}}`)
	s.want("after the model has joined", members(), []string{"10.0.0.4 vm", "10.0.0.7 2"})
	s.write("PUT", "CMP/virtualMachineScaleSets/set/virtualMachines/0", `{'properties':{'networkProfileConfiguration':`+nicModels(inPool)+`}}`)
	s.write("PUT", "LB", balancer(frontend, rules(`'frontendPort':80`)))
	s.want("after an instance has", members(), []string{"10.0.0.4 vm", "10.0.0.5 0", "10.0.0.7 2"})
	s.want("the pool's rule", s.text("LB/backendAddressPools/pool", "properties.loadBalancingRules.0.id"), expand("LB/loadBalancingRules/r0"))

	s.want("migrating", s.send("POST", "LB/migrateToIpBased", `{'pools':['pool']}`), "200")
	s.Tune(func(b *Behaviour) { b.BalancerPutKeepsAddresses = true })
	s.write("PUT", "LB", balancer(frontend, rules(`'frontendPort':81`)))
	s.want("as addresses", members(), []string{"10.0.0.4 ", "10.0.0.5 ", "10.0.0.7 "})
	s.Tune(func(b *Behaviour) { b.BalancerPutKeepsAddresses = false })
	s.write("PUT", "LB", balancer(frontend, rules(`'frontendPort':81`)))
	s.want("once omitted", members(), []string(nil))
	s.write("DELETE", "LB", "")
}

func TestADiskFollowsOnlyAnOperationThatSucceeds(t *testing.T) {
	s := newScene(t)
	const instance = "CMP/virtualMachineScaleSets/set/virtualMachines/1"
	accepted := s.send("PUT", instance, attach("d1 'lun':0"))
	s.want("under way", s.text("CMP/disks/d1", "properties.diskState"), "Unattached")
	s.want("attaching", s.outcome(accepted), "Succeeded")
	s.Once("PUT", "virtualMachines", Fault{When: Late})
	s.want("detaching", s.outcome(s.send("PUT", instance, attach("d1 'lun':0,'toBeDetached':true"))), "Failed InternalServerError")
	s.want("its machine", s.text("CMP/disks/d1", "managedBy"), expand("CMP/virtualMachineScaleSets/set/virtualMachines/set_1"))
	s.want("attaching again", s.send("PUT", instance, attach("d1 'lun':0")), "409 AttachDiskWhileBeingDetached")
	s.write("PUT", instance, attach("d1 'lun':0,'toBeDetached':true"))
	s.write("DELETE", "CMP/disks/d1", "")
}

func TestAPrefixGivesOutItsOwnAddresses(t *testing.T) {
	s := newScene(t)
	s.seed("NET/publicIPPrefixes/p", `{'properties':{'prefixLength':31}}`)
	const body = `{'location':'eastus2','sku':{'name':'Standard'},'properties':{'publicIPAllocationMethod':'Static','publicIPPrefix':{'id':'NET/publicIPPrefixes/p'}}}`
	s.write("PUT", "NET/publicIPAddresses/a", body)
	s.write("PUT", "NET/publicIPAddresses/b", body)
	s.want("the range", s.text("NET/publicIPPrefixes/p", "properties.ipPrefix"), "198.19.0.2/31")
	s.want("the last address", s.text("NET/publicIPAddresses/b", "properties.ipAddress"), "198.19.0.3")
	s.want("one more", s.send("PUT", "NET/publicIPAddresses/c", body), "400 PublicIpPrefixOutOfIpAddressesForPublicIp")
}

func TestThrottling(t *testing.T) {
	s := newScene(t)
	s.Throttle(2 * time.Minute)
	for early := range 3 {
		answer := s.send("GET", "LB", "")
		s.want("throttled", []any{answer.status, answer.header.Get("Retry-After"), s.EarlyCalls()}, []any{429, "120", early})
	}
	s.Throttle(0)
	buckets := AzureBuckets()
	for i := range buckets {
		buckets[i].Refill = time.Hour
	}
	s.SetBuckets(buckets...)
	for range 12 {
		s.want("within the bucket", s.send("PUT", "CMP/virtualMachines/vm", `{}`), "200")
	}
	s.want("past it", s.send("PUT", "CMP/virtualMachines/vm", `{}`), "429 OperationNotAllowed")
	s.want("what another resource sees", s.send("PUT", "CMP/virtualMachineScaleSets/set", `{}`).header.Get("x-ms-ratelimit-remaining-subscription-writes"), "187")
}
