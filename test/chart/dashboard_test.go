package chart_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tropopause/tropopause/internal/looptest"
)

func TestTheDashboardIsOffAndThenClosedByDefault(t *testing.T) {
	if text := looptest.Must(template(t))(t); strings.Contains(text, "dashboard") {
		t.Errorf("the default objects mention the dashboard:\n%s", text)
	}
	for set, want := range map[string]bool{"dashboard.enabled=true": false, "dashboard.enabled=true,dashboard.allowAnonymous=true": true} {
		if args := render(t, "--set="+set).pod(t, cloudManager).Containers[0].Args; slices.Contains(args, "--dashboard-allow-anonymous") != want {
			t.Errorf("%s gives %q", set, args)
		}
	}
}

func TestTheDashboardsServiceLeadsToItsPortAlone(t *testing.T) {
	all := render(t, "--set=dashboard.enabled=true")
	service, pod := find[v1.Service](t, all, "Service", "tropopause-dashboard").Spec, all.daemonSet(t, cloudManager).Spec.Template
	if len(service.Ports) != 1 || service.Ports[0].Name != "" || len(service.Selector) == 0 || !labels.SelectorFromSet(service.Selector).Matches(labels.Set(pod.Labels)) {
		t.Fatalf("the Service is %+v, and the pods have the labels %v", service, pod.Labels)
	}
	container := pod.Spec.Containers[0]
	i := slices.IndexFunc(container.Ports, func(port v1.ContainerPort) bool { return port.Name == service.Ports[0].TargetPort.StrVal })
	if i < 0 {
		t.Fatalf("none of %+v is the Service's target", container.Ports)
	}
	wantText(t, strings.Join(container.Args, " "),
		fmt.Sprint("--dashboard-port=", container.Ports[i].ContainerPort), "--dashboard-bind-address=0.0.0.0", "--bind-address=127.0.0.1")
}

func TestTheDashboardsRightsAreTheProgramsAndAViewers(t *testing.T) {
	all := slices.DeleteFunc(render(t, "--set=dashboard.enabled=true"), func(o *unstructured.Unstructured) bool {
		return strings.HasSuffix(o.GetName(), "tropopause-dashboard-viewer")
	})
	asked := parse(t, looptest.Must(run(t, ours(t, cloudManager), append([]string{"rbac"}, all.pod(t, cloudManager).Containers[0].Args...)...))(t))
	if diff := cmp.Diff(asked.grants(t), all.grants(t)); diff != "" {
		t.Errorf("rights (-program +chart):\n%s", diff)
	}
	wantText(t, strings.Join(asked.grants(t), "\n"), "kube-system/tropopause-cloud-dashboard watch events")
}
