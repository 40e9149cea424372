package workload

import (
	"cmp"
	"errors"
	"net/http"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/client-go/tools/cache"
)

// trouble is what an owner's earlier creates left behind.
type trouble struct {
	// unanswered holds, by slot, the names of pods whose creation may or may not
	// have happened, or may yet. They are used again first, so the server refuses a double.
	unanswered map[string][]string
	// altered is set while admission makes the owner's pods useless to it.
	altered bool
}

// attempt is the creation of one pod.
type attempt struct {
	pod *v1.Pod
	// again is set if an earlier attempt under this name got no answer.
	again bool
	// named is set if the owner chose the name.
	named bool
}

// slotOf is the same for pods that may take each other's names. A Job's index is in the prefix.
func slotOf(pod *v1.Pod) string { return pod.GenerateName + "/" + TargetNode(pod) }

func (t *trouble) name(pod *v1.Pod) attempt {
	if pod.Name != "" {
		return attempt{pod: pod, named: true}
	}
	slot := slotOf(pod)
	waiting := t.unanswered[slot]
	if len(waiting) == 0 {
		pod.Name = names.SimpleNameGenerator.GenerateName(pod.GenerateName)
		return attempt{pod: pod}
	}
	pod.Name, t.unanswered[slot] = waiting[0], waiting[1:]
	if len(waiting) == 1 {
		delete(t.unanswered, slot)
	}
	return attempt{pod: pod, again: true}
}

func (t *trouble) note(a attempt, failure error) {
	status, answered := errors.AsType[*apierrors.StatusError](failure)
	refused := answered && status.ErrStatus.Code < http.StatusInternalServerError
	switch {
	case errors.Is(failure, errAltered):
		t.altered = true
	case errors.Is(failure, errNameTaken), a.named:
	case a.again || !refused:
		slot := slotOf(a.pod)
		t.unanswered[slot] = append(t.unanswered[slot], a.pod.Name)
	}
}

func (p *Pods[O]) takeTrouble(owner O) *trouble {
	p.troublesMu.Lock()
	defer p.troublesMu.Unlock()
	past := cmp.Or(p.troubles[owner.GetUID()], &trouble{unanswered: map[string][]string{}})
	delete(p.troubles, owner.GetUID())
	return past
}

func (p *Pods[O]) keepTrouble(owner O, past *trouble) {
	p.troublesMu.Lock()
	defer p.troublesMu.Unlock()
	if _, exists := p.Owner(cache.MetaObjectToName(owner)); exists && (past.altered || len(past.unanswered) > 0) {
		p.troubles[owner.GetUID()] = past
	}
}

// settle drops the names of pods that exist.
func (t *trouble) settle(pods []*v1.Pod) {
	for slot, waiting := range t.unanswered {
		t.unanswered[slot] = slices.DeleteFunc(waiting, func(name string) bool {
			return slices.ContainsFunc(pods, func(pod *v1.Pod) bool { return pod.Name == name })
		})
		if len(t.unanswered[slot]) == 0 {
			delete(t.unanswered, slot)
		}
	}
}
