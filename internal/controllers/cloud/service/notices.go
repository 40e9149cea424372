package service

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

const reasonNotice = "LoadBalancerWarning"

// notices are what a provider had to say in one call, refusals first.
type notices []cloudprovider.Notice

// listen returns a context for one call, and a function that gives the call's notices.
func listen(ctx context.Context) (context.Context, func() notices) {
	// A Service can have thousands of unknown annotations, and each notice is an event.
	const most = 20
	var (
		mu    sync.Mutex
		heard notices
	)
	listening := cloudprovider.WithNotices(ctx, func(n cloudprovider.Notice) {
		mu.Lock()
		defer mu.Unlock()
		if !slices.Contains(heard, n) && (len(heard) < most || n.Refused) {
			heard = append(heard, n)
		}
	})
	return listening, func() notices {
		mu.Lock()
		defer mu.Unlock()
		rank := map[bool]int{true: 0, false: 1}
		return slices.SortedFunc(slices.Values(heard), func(a, b cloudprovider.Notice) int {
			return cmp.Or(cmp.Compare(rank[a.Refused], rank[b.Refused]), cmp.Compare(a.Message, b.Message))
		})
	}
}

// summary is the condition of a balancer that runs.
func (heard notices) summary() (state, message string) {
	if len(heard) == 0 {
		return stateReady, "The load balancer matches the Service"
	}
	var messages []string
	for _, n := range heard {
		messages = append(messages, n.Message)
	}
	if heard[0].Refused {
		return stateFailed, strings.Join(messages, "; ")
	}
	return stateWarned, strings.Join(messages, "; ")
}

// announce skips what the condition already shows, so that a restart is silent.
func (c *controller) announce(service *v1.Service, heard notices) {
	shown := meta.FindStatusCondition(service.Status.Conditions, conditionReady)
	for _, n := range heard {
		if shown == nil || !strings.Contains(shown.Message, n.Message) {
			c.loop.Events.Event(service, v1.EventTypeWarning, reasonNotice, n.Message)
		}
	}
}
