package autoscaler

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	customv1beta1 "k8s.io/metrics/pkg/apis/custom_metrics/v1beta1"
	customv1beta2 "k8s.io/metrics/pkg/apis/custom_metrics/v1beta2"
	externalv1beta1 "k8s.io/metrics/pkg/apis/external_metrics/v1beta1"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"
	metricsclient "k8s.io/metrics/pkg/client/clientset/versioned/typed/metrics/v1beta1"
	customclient "k8s.io/metrics/pkg/client/custom_metrics"

	"github.com/tropopause/tropopause/internal/kinds"
)

const (
	// readTimeout covers all of one autoscaler's metrics, and leaves the sync time to act on those that answered.
	readTimeout = 30 * time.Second
	readsAtOnce = 8
)

// meters asks the three metrics APIs.
type meters struct {
	apis      *apis
	resources metricsclient.PodMetricsesGetter
	// adapters stands in for the library's custom and external clients, whose requests cannot be cancelled.
	adapters  rest.Interface
	converter *customclient.MetricConverter
}

func newMeters(config *rest.Config, apis *apis) (*meters, error) {
	resources, resourcesErr := metricsclient.NewForConfig(config)
	asJSON := dynamic.ConfigFor(config)
	asJSON.AcceptContentTypes = "application/json"
	adapters, adaptersErr := rest.UnversionedRESTClientFor(asJSON)
	return &meters{apis: apis, resources: resources, adapters: adapters, converter: customclient.NewMetricConverter()},
		errors.Join(resourcesErr, adaptersErr)
}

// read returns a reading for each of the autoscaler's metrics. They are taken side by
// side, so that an API that hangs keeps no other from being heard.
func (m *meters) read(ctx context.Context, a *autoscaler, pods labels.Selector) []reading {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	usage := sync.OnceValues(func() ([]metricsv1beta1.PodMetrics, error) {
		list, err := m.resources.PodMetricses(a.Namespace).List(ctx, metav1.ListOptions{LabelSelector: pods.String()})
		if err != nil {
			return nil, fmt.Errorf("asking %s: %w", metricsv1beta1.GroupName, err)
		}
		return list.Items, nil
	})
	readings := make([]reading, len(a.Spec.Metrics))
	for i, err := range kinds.InParallel(ctx, readsAtOnce, len(readings), func(i int) (err error) {
		r, began := &readings[i], time.Now()
		switch s := sourceOf(a.Spec.Metrics[i]); s.kind {
		case autoscalingv2.ResourceMetricSourceType, autoscalingv2.ContainerResourceMetricSourceType:
			var items []metricsv1beta1.PodMetrics
			items, err = usage()
			r.samples = usageSamples(items, s.resource, s.container)
		case autoscalingv2.PodsMetricSourceType:
			r.samples, err = m.ofPods(ctx, a.Namespace, s.metric, pods)
		case autoscalingv2.ObjectMetricSourceType:
			r.total, err = m.ofObject(ctx, a.Namespace, s.metric, s.object)
		case autoscalingv2.ExternalMetricSourceType:
			r.total, err = m.external(ctx, a.Namespace, s.metric)
		}
		r.took = time.Since(began)
		return err
	}) {
		readings[i].err = err
	}
	return readings
}

func (m *meters) ofPods(ctx context.Context, namespace string, metric autoscalingv2.MetricIdentifier, pods labels.Selector) (map[string]sample, error) {
	values, err := m.custom(ctx, namespace, metric, func(r *rest.Request) *rest.Request {
		return r.Resource("pods").Name(customv1beta1.AllObjects).SubResource(metric.Name).Param("labelSelector", pods.String())
	})
	samples := make(map[string]sample, len(values))
	for _, item := range values {
		var s sample
		s.value, s.err = milli(item.Value)
		samples[item.DescribedObject.Name] = s
	}
	return samples, err
}

func (m *meters) ofObject(ctx context.Context, namespace string, metric autoscalingv2.MetricIdentifier, object autoscalingv2.CrossVersionObjectReference) (float64, error) {
	resources, err := m.apis.resourcesOf(ctx, object)
	if err != nil {
		return 0, err
	}
	values, err := m.custom(ctx, namespace, metric, func(r *rest.Request) *rest.Request {
		resource := resources[0].GroupResource().String()
		if resource == "namespaces" {
			// Whichever it names, an autoscaler sees only its own.
			return r.Resource("metrics").Name(metric.Name)
		}
		return r.Resource(resource).Name(object.Name).SubResource(metric.Name)
	})
	if err != nil {
		return 0, err
	}
	if len(values) != 1 {
		return 0, fmt.Errorf("%s gave %d values for the one object", customv1beta2.GroupName, len(values))
	}
	return milli(values[0].Value)
}

func (m *meters) custom(ctx context.Context, namespace string, metric autoscalingv2.MetricIdentifier, address func(*rest.Request) *rest.Request) ([]customv1beta2.MetricValue, error) {
	api, err := m.apis.customMetrics(ctx)
	if err != nil {
		return nil, err
	}
	request := address(m.adapters.Get().AbsPath("/apis", api.Group, api.Version).Namespace(namespace))
	if err := narrow(request, "metricLabelSelector", metric.Selector); err != nil {
		return nil, err
	}
	answer, err := m.converter.ConvertResultToVersion(request.Do(ctx), customv1beta2.SchemeGroupVersion)
	if err != nil {
		return nil, fmt.Errorf("asking %s: %w", api.Group, err)
	}
	list, ok := answer.(*customv1beta2.MetricValueList)
	if !ok {
		return nil, fmt.Errorf("%s answered with a %T, not a list of values", api.Group, answer)
	}
	return list.Items, nil
}

// external sums the series that match.
func (m *meters) external(ctx context.Context, namespace string, metric autoscalingv2.MetricIdentifier) (total float64, _ error) {
	api := externalv1beta1.SchemeGroupVersion
	request := m.adapters.Get().AbsPath("/apis", api.Group, api.Version).Namespace(namespace).Resource(metric.Name)
	if err := narrow(request, "labelSelector", metric.Selector); err != nil {
		return 0, err
	}
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return 0, fmt.Errorf("asking %s: %w", api.Group, err)
	}
	body, _ := result.Raw() // Its error is the one above, with less detail.
	var list externalv1beta1.ExternalMetricValueList
	if err := json.Unmarshal(body, &list); err != nil {
		return 0, fmt.Errorf("reading the answer of %s: %w", api.Group, err)
	}
	if len(list.Items) == 0 {
		return 0, fmt.Errorf("%s has no series that matches", api.Group)
	}
	for _, item := range list.Items {
		value, err := milli(item.Value)
		if err != nil {
			return 0, err
		}
		total += value
	}
	return total, nil
}

func narrow(request *rest.Request, parameter string, given *metav1.LabelSelector) error {
	selector, err := metav1.LabelSelectorAsSelector(given)
	if err != nil {
		return fmt.Errorf("metric.selector is invalid: %w", err)
	}
	if text := selector.String(); text != "" {
		request.Param(parameter, text)
	}
	return nil
}
