package metricstest

import (
	"encoding/json"
	"fmt"
	"net/http"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// object keeps the answers apart from the types that the loop reads them into.
type object = map[string]any

func encode(o object) []byte {
	body, _ := json.Marshal(o) // It holds nothing that cannot be encoded.
	return body
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	handle := func(api, path, kind string, answer func(*http.Request) (object, error)) {
		mux.HandleFunc("GET /apis/"+api+path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			body, err := answer(r)
			if err != nil {
				w.WriteHeader(http.StatusNotFound)
				body = object{"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "NotFound", "code": http.StatusNotFound, "message": err.Error()}
			} else if body["kind"] = kind; path == "" {
				body["apiVersion"], body["groupVersion"] = "v1", api
			} else {
				body["apiVersion"] = api
			}
			_, _ = w.Write(encode(body)) // A client that has left needs no answer.
		})
	}
	announce := func(api, resource, kind string) {
		handle(api, "", "APIResourceList", func(*http.Request) (object, error) {
			return object{"resources": []object{{"name": resource, "singularName": "", "namespaced": true, "kind": kind, "verbs": []string{"get"}}}}, nil
		})
	}
	const within = "/namespaces/{namespace}"
	announce(Resource, "pods", "PodMetrics")
	handle(Resource, within+"/pods", "PodMetricsList", s.usage)
	announce(External, "queue", "ExternalMetricValueList")
	handle(External, within+"/{metric}", "ExternalMetricValueList", s.external)
	for _, api := range []string{Custom, OldCustom} {
		announce(api, "pods/requests", "MetricValueList")
		custom := func(r *http.Request) (object, error) { return s.custom(api, r) }
		handle(api, within+"/{resource}/{name}/{metric}", "MetricValueList", custom)
		handle(api, within+"/metrics/{metric}", "MetricValueList", custom)
	}
	return mux
}

func (s *Server) selectedPods(r *http.Request) ([]v1.Pod, error) {
	list, err := s.client.CoreV1().Pods(r.PathValue("namespace")).List(r.Context(), metav1.ListOptions{LabelSelector: r.FormValue("labelSelector")})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// usage has windows of no length, so that a pod counts as soon as it is ready.
func (s *Server) usage(r *http.Request) (object, error) {
	pods, err := s.selectedPods(r)
	items := []object{}
	for _, pod := range pods {
		var containers []object
		for _, c := range append(pod.Spec.Containers, pod.Spec.InitContainers...) {
			usage := object{}
			for _, name := range []string{"cpu", "memory"} {
				for _, value := range s.get(pod.Namespace, name, "pods/"+pod.Name+"/"+c.Name, "pods/"+pod.Name, "pods/*") {
					usage[name] = value
				}
			}
			if len(usage) > 0 {
				containers = append(containers, object{"name": c.Name, "usage": usage})
			}
		}
		if len(containers) > 0 {
			items = append(items, object{
				"metadata": object{"namespace": pod.Namespace, "name": pod.Name}, "timestamp": metav1.Now(), "window": "0s", "containers": containers,
			})
		}
	}
	return object{"items": items}, err
}

func (s *Server) custom(api string, r *http.Request) (object, error) {
	metric, items := metricOf(r, "metricLabelSelector"), []object{}
	add := func(name string, subjects ...string) {
		for _, value := range s.get(r.PathValue("namespace"), metric, subjects...) {
			item := object{"describedObject": object{"name": name}, "timestamp": metav1.Now(), "value": value}
			if api == OldCustom {
				item["metricName"] = r.PathValue("metric")
			} else {
				item["metric"] = object{"name": r.PathValue("metric")}
			}
			items = append(items, item)
		}
	}
	switch subject := r.PathValue("resource") + "/" + r.PathValue("name"); subject {
	case "/":
		add(r.PathValue("namespace"), "namespace")
	case "pods/*":
		pods, err := s.selectedPods(r)
		if err != nil {
			return nil, err
		}
		for _, pod := range pods {
			add(pod.Name, "pods/"+pod.Name, subject)
		}
	default:
		add(r.PathValue("name"), subject)
	}
	return listOf(metric, items)
}

func (s *Server) external(r *http.Request) (object, error) {
	metric, items := metricOf(r, "labelSelector"), []object{}
	for _, value := range s.get(r.PathValue("namespace"), metric, "external") {
		items = append(items, object{"metricName": r.PathValue("metric"), "timestamp": metav1.Now(), "value": value})
	}
	return listOf(metric, items)
}

func metricOf(r *http.Request, selectorParameter string) string {
	if selector := r.FormValue(selectorParameter); selector != "" {
		return r.PathValue("metric") + "{" + selector + "}"
	}
	return r.PathValue("metric")
}

func listOf(metric string, items []object) (object, error) {
	if len(items) == 0 {
		return nil, fmt.Errorf("the test has set no value of %s", metric)
	}
	return object{"items": items}, nil
}
