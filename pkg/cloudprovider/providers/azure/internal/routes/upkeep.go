package routes

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

const (
	firstUpkeepPause, longestUpkeepPause = 100 * time.Millisecond, 10 * time.Minute
	// upkeepTimeout leaves the list that waits for it time to finish.
	upkeepTimeout = 30 * time.Second
)

// upkeep spaces out writes that do not help, as when a policy refuses a tag or sets it back.
type upkeep struct {
	mu    sync.Mutex
	pause time.Duration
	next  time.Time
}

func (u *upkeep) due(needed bool) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !needed {
		u.pause, u.next = 0, time.Time{}
	}
	if !needed || time.Now().Before(u.next) {
		return false
	}
	u.pause = min(max(2*u.pause, firstUpkeepPause), longestUpkeepPause)
	u.next = time.Now().Add(u.pause)
	return true
}

// keepUp does what no route asks for: it sets the configured tags, and writes again a table
// whose last write failed. Only throttling fails it, so that routes never wait for a tag.
func (t *Tables) keepUp(ctx context.Context, table *arm.Resource[armnetwork.RouteTable]) (*arm.Resource[armnetwork.RouteTable], error) {
	if table.Busy() {
		return table, nil
	}
	change, needed := t.neglect(table)
	if needed && cloudprovider.Foreseen(ctx, cloudprovider.Resource{Kind: "route table", ID: table.ID.Name()}, change) || !t.upkeep.due(needed) {
		return table, nil
	}
	ctx, cancel := context.WithTimeout(ctx, upkeepTimeout)
	defer cancel()
	written, err := t.editor.Edit(ctx, "upkeep", func(draft *armnetwork.RouteTable) (bool, error) { return draft.ID != nil && t.tag(draft), nil })
	if _, throttled := errors.AsType[*cloudprovider.ThrottledError](err); err == nil || throttled {
		return written, err
	}
	klog.FromContext(ctx).Error(err, "Could not tag or repair the route table")
	return table, nil
}

// neglect says what upkeep a table needs, if any. One write does all of it.
func (t *Tables) neglect(table *arm.Resource[armnetwork.RouteTable]) (change cloudprovider.Change, needed bool) {
	if draft := table.Draft(); t.tag(draft) {
		change.Summary = "set the route table's tags"
		change.Old, change.New = arm.ContrastTags(table.Value.Tags, draft.Tags)
		return change, true
	}
	return cloudprovider.Change{Summary: "provision the route table again", Old: table.State}, table.Failed()
}
