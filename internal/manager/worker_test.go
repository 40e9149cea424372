package manager_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
)

func TestAFailureIsLoggedOnceWarnedOfAndHoldsUpNoOtherKey(t *testing.T) {
	env := looptest.New(t)
	spec := manager.WorkerSpec[string]{MinBackoff: time.Millisecond, MaxBackoff: 20 * time.Millisecond}
	p := env.Start(looptest.Only(onConfigMaps("flaky", spec, func(_ context.Context, loop *manager.Loop, configMap *v1.ConfigMap) error {
		switch configMap.Name {
		case "panics":
			panic("a bug")
		case "fails":
			return manager.Warn(configMap, "Broken", errors.New("100% broken"))
		case "waits":
			return manager.Wait(time.Millisecond, "not yet")
		}
		loop.Events.Event(configMap, v1.EventTypeNormal, "Done", "done")
		return nil
	})))
	for _, name := range []string{"panics", "fails", "waits", "works"} {
		createConfigMap(t, env, name)
	}
	env.WaitForEvent("works", "Done")
	if event := env.WaitForEvent("fails", "Broken"); event.Type != v1.EventTypeWarning || event.Message != "100% broken" {
		t.Errorf("the event is %+v", event)
	}
	p.WaitForSyncs(12)
	if logs := p.Logs(); strings.Count(logs, "100% broken") != 1 || !strings.Contains(logs, "panic: a bug") || strings.Contains(logs, "not yet") {
		t.Errorf("the log is:\n%s", logs)
	}
	if page := looptest.Must(p.Get("/debug/loops"))(t); !strings.Contains(page, `"waits": "not yet"`) {
		t.Errorf("/debug/loops is %s", page)
	}
}

func TestAKeyIsNotSyncedOnACacheThatLacksItsOwnWrite(t *testing.T) {
	env := looptest.New(t)
	createConfigMap(t, env, "a")
	proceed := make(chan struct{})
	p := env.Start(looptest.Only(onConfigMaps("eager", manager.WorkerSpec[string]{Timeout: time.Second}, func(ctx context.Context, loop *manager.Loop, configMap *v1.ConfigMap) error {
		<-proceed
		return errors.Join(label("eager")(context.WithoutCancel(ctx), loop, configMap), manager.Wait(time.Millisecond, "once more"))
	})))
	release := p.HoldWatch("configmaps")
	close(proceed)
	env.Eventually("the stall fails liveness", notLive(p, "queue eager makes no progress"))
	release()
	p.WaitForSyncs(10)
	if writes := fmt.Sprint(p.Writes()); writes != "[patch configmaps default/a]" {
		t.Errorf("the writes are %s", writes)
	}
}
