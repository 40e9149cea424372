package manager

import (
	"k8s.io/client-go/rest"
	"k8s.io/utils/lru"
)

// newWarnings passes on only those of the API server's warnings that it has not seen
// lately. Some, such as that Endpoints are deprecated, come with every reply.
type newWarnings struct {
	next rest.WarningHandler
	seen *lru.Cache
}

func (w newWarnings) HandleWarningHeader(code int, agent, text string) {
	if _, seen := w.seen.Get(text); !seen {
		w.seen.Add(text, nil)
		w.next.HandleWarningHeader(code, agent, text)
	}
}
