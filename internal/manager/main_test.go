package manager_test

import (
	"context"
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
)

func TestMain(m *testing.M) { looptest.Main(m) }

type syncFunc func(context.Context, *manager.Loop, *v1.ConfigMap) error

// onConfigMaps declares a controller that syncs the ConfigMaps in the default namespace.
func onConfigMaps(name string, spec manager.WorkerSpec[string], sync syncFunc) func() manager.Controller {
	setup := func(_ context.Context, loop *manager.Loop) error {
		configMaps, spec := loop.Informers.Core().V1().ConfigMaps(), spec
		spec.Name = name
		spec.Sync = func(ctx context.Context, key string) error {
			configMap, err := configMaps.Lister().ConfigMaps(metav1.NamespaceDefault).Get(key)
			if apierrors.IsNotFound(err) {
				return nil
			}
			return sync(ctx, loop, configMap)
		}
		worker := manager.NewWorker(loop, spec)
		manager.Watch(loop, configMaps.Informer(), func(_, after *v1.ConfigMap) {
			if after != nil && after.Namespace == metav1.NamespaceDefault {
				worker.Add(after.Name)
			}
		})
		return nil
	}
	return func() manager.Controller {
		return manager.Controller{
			Name:        name + "-controller",
			Aliases:     []string{name},
			EventSource: name,
			Watches:     []schema.GroupVersionResource{v1.SchemeGroupVersion.WithResource("configmaps")},
			Rules:       []rbacv1.PolicyRule{access.Rule("", "configmaps", "patch")},
			Setup:       setup,
		}
	}
}

// labeller gives every ConfigMap a label of its own name.
func labeller(name string) func() manager.Controller {
	return onConfigMaps(name, manager.WorkerSpec[string]{}, label(name))
}

func label(name string) syncFunc {
	return func(ctx context.Context, loop *manager.Loop, configMap *v1.ConfigMap) error {
		if configMap.Labels[name] != "" {
			return nil
		}
		labelled := configMap.DeepCopy()
		metav1.SetMetaDataLabel(&labelled.ObjectMeta, name, "yes")
		written, err := patch.Merged(ctx, loop.Client.CoreV1().ConfigMaps(configMap.Namespace), configMap, labelled)
		if err == nil {
			loop.Wrote(ctx, written)
		}
		return err
	}
}

func createConfigMap(t *testing.T, env *looptest.Env, name string) *v1.ConfigMap {
	t.Helper()
	configMap := &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}
	return looptest.Must(env.Client.CoreV1().ConfigMaps(metav1.NamespaceDefault).Create(t.Context(), configMap, metav1.CreateOptions{}))(t)
}

func hasLabel(t *testing.T, env *looptest.Env, name, label string) func() error {
	return func() error {
		configMap, err := env.Client.CoreV1().ConfigMaps(metav1.NamespaceDefault).Get(t.Context(), name, metav1.GetOptions{})
		if err == nil && configMap.Labels[label] == "" {
			err = fmt.Errorf("%s lacks the label %s", name, label)
		}
		return err
	}
}

func TestALoopWorksAsItsOwnAccountAndThenRests(t *testing.T) {
	env := looptest.New(t)
	p := env.Start(looptest.Only(labeller("red"), labeller("blue")))
	createConfigMap(t, env, "a")
	env.Eventually("red is done", hasLabel(t, env, "a", "red"))
	env.Eventually("blue is done", hasLabel(t, env, "a", "blue"))
	p.AssertAtRest(0)
}

func TestWorkSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		createConfigMap(t, env, "a")
		return looptest.Scenario{Command: looptest.Only(labeller("red")), Done: hasLabel(t, env, "a", "red")}
	})
}
