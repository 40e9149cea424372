package instances

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"golang.org/x/time/rate"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/coalesce"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

const (
	// EC2 allows one call a second, about this many instances.
	topologyBatch = 100
	// topologyLife is how long an answer holds, an empty one too.
	topologyLife = 24 * time.Hour
	// deniedPause is short enough that a new IAM right needs no restart.
	deniedPause = 10 * time.Minute
	// failurePause spares the types that can do without from waiting for a call that fails.
	failurePause = time.Minute
	// These bound how long a Node occupies a worker.
	optionalWait, requiredWait = 3 * time.Second, 15 * time.Second
)

func layerLabel(n int) string { return "topology.k8s.aws/network-node-layer-" + strconv.Itoa(n) }

// topology knows where instances are in the network.
type topology struct {
	account *account.Account
	// required matches the types whose Nodes wait for an answer. It may be nil.
	required *regexp.Regexp
	pace     *rate.Limiter
	reads    coalesce.Merger[*Instance, map[string]error]

	mu         sync.Mutex
	placements map[boot]placement
	// bareTypes has the time at which each type was found to have no topology.
	bareTypes               map[string]time.Time
	offUntil, optionalUntil time.Time
}

// boot is one run of an instance. The next may be on another host.
type boot struct {
	id       string
	launched int64
}

func bootOf(instance *Instance) boot { return boot{instance.ID, instance.Launched.Unix()} }

type placement struct {
	labels map[string]string
	at     time.Time
}

func newTopology(a *account.Account, required *regexp.Regexp) *topology {
	t := &topology{
		account:    a,
		required:   required,
		pace:       rate.NewLimiter(rate.Every(time.Second), 1),
		placements: map[boot]placement{},
		bareTypes:  map[string]time.Time{},
	}
	t.reads.Serve = t.serve
	return t
}

func (t *topology) requires(instance *Instance) bool {
	return t.required != nil && t.required.MatchString(instance.Type)
}

// known returns an instance's labels, and whether there is nothing more to ask.
func (t *topology) known(instance *Instance) (labels map[string]string, settled bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if p := t.placements[bootOf(instance)]; now.Sub(p.at) < topologyLife {
		return p.labels, true
	}
	if isFargate(instance) || now.Before(t.offUntil) {
		return nil, true
	}
	return nil, !t.requires(instance) && (now.Before(t.optionalUntil) || now.Sub(t.bareTypes[instance.Type]) < topologyLife)
}

// learn fails only for a type that requires its topology, and then with the cause as mere
// text: throttling of this one action must not pause the manager.
func (t *topology) learn(ctx context.Context, instance *Instance) error {
	if _, settled := t.known(instance); settled {
		return nil
	}
	wait := optionalWait
	if t.requires(instance) {
		wait = requiredWait
	}
	bounded, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	failures, err := t.reads.Ask(bounded, instance)
	if err == nil {
		err = failures[instance.ID]
	}
	if err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	if t.requires(instance) {
		return fmt.Errorf("type %s matches SupportedTopologyInstanceTypePattern, so the Node waits until its network topology can be read: %s", instance.Type, err.Error())
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if now := time.Now(); now.After(t.optionalUntil) {
		t.optionalUntil = now.Add(failurePause)
		klog.FromContext(ctx).Info("Leaving out the network topology labels of types that do not require them", "for", failurePause, "err", err)
	}
	return nil
}

func (t *topology) serve(ctx context.Context, instances []*Instance) (map[string]error, error) {
	open := map[string]*Instance{}
	for _, instance := range instances {
		if _, settled := t.known(instance); !settled {
			open[instance.ID] = instance
		}
	}
	failures := map[string]error{}
	for ids := range slices.Chunk(slices.Sorted(maps.Keys(open)), topologyBatch) {
		err := isolate(ids, failures, func(ids []string) error {
			answers, err := t.read(ctx, ids)
			if err == nil {
				t.record(open, ids, answers)
			}
			return err
		})
		switch {
		case account.Is(err, "UnsupportedOperation"):
			t.switchOff(topologyLife)
			return nil, nil
		case account.Off(err):
			t.switchOff(deniedPause)
			return nil, nil
		case err != nil:
			return nil, err
		}
	}
	return failures, nil
}

func (t *topology) read(ctx context.Context, ids []string) (answers []ec2types.InstanceTopology, err error) {
	err = t.account.Optional(ctx, "ec2:DescribeInstanceTopology", func(ctx context.Context) error {
		pages := ec2.NewDescribeInstanceTopologyPaginator(t.account.EC2, &ec2.DescribeInstanceTopologyInput{InstanceIds: ids})
		for pages.HasMorePages() {
			if err := t.pace.Wait(ctx); err != nil {
				return err
			}
			page, err := pages.NextPage(ctx)
			if err != nil {
				return err
			}
			if page.Instances == nil && !pages.HasMorePages() {
				return account.ErrEmptyReply
			}
			answers = append(answers, page.Instances...)
		}
		return nil
	})
	return answers, err
}

func (t *topology) record(instances map[string]*Instance, asked []string, answers []ec2types.InstanceTopology) {
	labels := map[string]map[string]string{}
	for _, answer := range answers {
		layers := map[string]string{}
		for i, networkNode := range answer.NetworkNodes {
			layers[layerLabel(i+1)] = networkNode
		}
		labels[aws.ToString(answer.InstanceId)] = layers
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(t.placements, func(_ boot, p placement) bool { return now.Sub(p.at) > topologyLife })
	for _, id := range asked {
		instance := instances[id]
		t.placements[bootOf(instance)] = placement{labels[id], now}
		// Only a running instance has a place, so another says nothing of its type.
		if labels[id] == nil && instance.State == string(ec2types.InstanceStateNameRunning) {
			t.bareTypes[instance.Type] = now
		}
	}
	for _, id := range asked {
		if labels[id] != nil {
			delete(t.bareTypes, instances[id].Type)
		}
	}
}

func (t *topology) switchOff(pause time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.offUntil = time.Now().Add(pause)
}
