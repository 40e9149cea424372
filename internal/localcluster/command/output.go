package command

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/tropopause/tropopause/internal/localcluster"
	"github.com/tropopause/tropopause/internal/localcluster/walk"
)

// stopwatch starts each write, which is one line, with the time so far.
type stopwatch struct {
	mu    sync.Mutex
	out   io.Writer
	start time.Time
}

func (s *stopwatch) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := fmt.Fprintf(s.out, "%5.1fs  %s", time.Since(s.start).Seconds(), line); err != nil {
		return 0, err
	}
	return len(line), nil
}

// hints are commands to paste into another terminal, in any folder.
type hints struct {
	dir, kubectl, kubeconfig string
	// sandboxed says that only the exec command reaches the cluster.
	sandboxed bool
	walk      *walk.Result
	// dashboard is a link, if there is one.
	dashboard string
}

// self is this program, as a word to paste.
func self() string {
	path, err := os.Executable()
	if err != nil {
		return "local-cluster"
	}
	return quote(path)
}

// dirFlag is empty for the default folder.
func dirFlag(dir string) string {
	if standard, err := localcluster.DefaultDir(); err == nil && standard == dir {
		return ""
	}
	return " --dir " + quote(dir)
}

func (h hints) String() string {
	kubectl, curl := quote(h.kubectl)+" --kubeconfig "+quote(h.kubeconfig), "curl --noproxy '*'"
	if h.sandboxed {
		exec := self() + " exec" + dirFlag(h.dir) + " -- "
		kubectl, curl = exec+"kubectl", exec+"curl"
	}
	lines := []string{kubectl + " get nodes -o wide"}
	if h.walk != nil {
		lines = append(lines, kubectl+" -n "+h.walk.Namespace+" get deployments,services,pods,pvc", curl+" "+h.walk.URL)
	}
	lines = append(lines, self()+" cloud list"+dirFlag(h.dir))
	text := "\nThe cluster is up. In another terminal, try:\n\n  " + strings.Join(lines, "\n  ")
	if h.dashboard != "" {
		text += "\n\nOr open the dashboard. Its certificate is this cluster's own, so the browser will ask you to accept it:\n\n" + h.dashboard
	}
	return text + "\n\nPress Ctrl-C to stop it.\n"
}

var plainWord = regexp.MustCompile(`^[\w./@:+-]+$`)

// quote makes any text one word of a POSIX shell.
func quote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
