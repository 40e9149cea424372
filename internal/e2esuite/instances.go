package e2esuite

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	cloudapi "k8s.io/cloud-provider/api"
)

// instanceCommand is a user's program and its arguments. No shell ever sees it.
type instanceCommand []string

var placeholder = regexp.MustCompile(`\{[A-Za-z]+\}`)

func placeholders(node *v1.Node) map[string]string {
	return map[string]string{"{node}": node.Name, "{providerID}": node.Spec.ProviderID, "{instanceID}": path.Base(node.Spec.ProviderID)}
}

func (c *instanceCommand) Type() string   { return "command" }
func (c *instanceCommand) String() string { return strings.Join(*c, " ") }

func (c *instanceCommand) Set(text string) error {
	const array = `a JSON array, such as ["my cloud", "delete", "{instanceID}"]`
	words := strings.Fields(text)
	if strings.HasPrefix(strings.TrimSpace(text), "[") {
		words = nil
		if err := json.Unmarshal([]byte(text), &words); err != nil {
			return fmt.Errorf("%w: write %s", err, array)
		}
	} else if strings.ContainsAny(text, "'\"\\|&;<>$`") {
		return errors.New("no shell runs it, so quotes, pipes and variables mean nothing: put those in a script, or write " + array)
	}
	if len(words) == 0 {
		return errors.New("it is empty: name a program")
	}
	for _, name := range placeholder.FindAllString(strings.Join(words, " "), -1) {
		if _, known := placeholders(&v1.Node{})[name]; !known {
			return fmt.Errorf("%s stands for nothing: use {node}, {providerID} or {instanceID}", name)
		}
	}
	if _, err := exec.LookPath(words[0]); err != nil {
		return err
	}
	*c = words
	return nil
}

// argumentsFor puts each of the Node's values into one argument, whatever it holds.
func (c *instanceCommand) argumentsFor(node *v1.Node) ([]string, error) {
	values, args := placeholders(node), slices.Clone((*c)[1:])
	for i, word := range args {
		args[i] = placeholder.ReplaceAllStringFunc(word, func(name string) string { return values[name] })
		if strings.HasPrefix(args[i], "-") && !strings.HasPrefix(word, "-") {
			return nil, fmt.Errorf("%s is %q for the Node %s, which the program would take for a flag", word, args[i], node.Name)
		}
	}
	return args, nil
}

// act shows only the program's name, since its arguments may hold a secret.
func (t *trial) act(ctx context.Context, flag string, command instanceCommand, node *v1.Node) error {
	args, err := command.argumentsFor(node)
	if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	t.say("running %s (%s) for %s", command[0], flag, node.Name)
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], args...)
	cmd.WaitDelay = 5 * time.Second
	if output, err := cmd.CombinedOutput(); err != nil {
		const tail = 500
		return fmt.Errorf("the command of %s failed, so the manager was not judged: %w: %s", flag, err, output[max(0, len(output)-tail):])
	}
	return nil
}

func (s *suite) victimNode() (*v1.Node, error) {
	i := slices.IndexFunc(s.witnessed, func(node v1.Node) bool { return node.Name == s.victim })
	switch {
	case i < 0:
		return nil, fmt.Errorf("--victim-node %s is not one of the Nodes that are checked: name one that is", s.victim)
	case s.witnessed[i].Spec.ProviderID == "":
		return nil, fmt.Errorf("--victim-node %s has no provider ID, so its instance is in doubt: name an initialised Node", s.victim)
	case !ready(&s.witnessed[i]):
		return nil, fmt.Errorf("--victim-node %s is not Ready: name one that is", s.victim)
	}
	return s.witnessed[i].DeepCopy(), nil
}

// liveVictim makes sure that the name still means the Node that the user chose.
func (t *trial) liveVictim(ctx context.Context) (*v1.Node, error) {
	node, err := t.victimNode()
	if err != nil {
		return nil, err
	}
	// A pod that is caught on a dead Node would hold its disk, and the clean-up, for minutes.
	// One that does not go is for the clean-up to report.
	_ = t.await(ctx, "the pods of earlier checks are gone", func() error {
		left, err := removeAll(ctx, "Pod", t.client.CoreV1().Pods(t.namespace()), labels.Set{runLabel: t.id})
		return errors.Join(err, firstFew(left))
	})
	if node, err = t.sameNode(ctx, node); err != nil {
		return nil, fmt.Errorf("no command was run: %w", err)
	}
	return node, nil
}

func (t *trial) stoppedNodeIsKept(ctx context.Context) error {
	if t.stopInstance == nil {
		return skip("it needs --victim-node, --stop-instance and --start-instance")
	}
	victim, err := t.liveVictim(ctx)
	if err != nil {
		return err
	}
	if err = t.act(ctx, "--stop-instance", t.stopInstance, victim); err == nil {
		err = t.watchStopped(ctx, victim)
	}
	// Even a command that failed or was interrupted may have stopped the instance.
	if startErr := t.startAgain(context.WithoutCancel(ctx), victim); startErr != nil {
		t.stillStopped = fmt.Errorf("the instance of %s may still be stopped, so start it yourself: %w", victim.Name, startErr)
		err = errors.Join(err, startErr)
	}
	if err != nil {
		return err
	}
	return t.await(ctx, victim.Name+" is back", func() error {
		switch node, err := t.sameNode(ctx, victim); {
		case err != nil:
			return err
		case !ready(node):
			return errors.New("it is not Ready")
		case hasTaint(node, cloudapi.TaintNodeShutdown):
			return errors.New("it has the taint " + cloudapi.TaintNodeShutdown)
		}
		return nil
	})
}

// startAgain repeats the command, since Ctrl-C reaches that too, and a cloud may refuse to start
// an instance that is still stopping.
func (t *trial) startAgain(ctx context.Context, victim *v1.Node) error {
	end := time.Now().Add(t.cleanupTimeout)
	for pause := firstPause; ; pause = min(2*pause, reminderPeriod) {
		err := t.act(ctx, "--start-instance", t.startInstance, victim)
		if err == nil || time.Now().Add(pause).After(end) {
			return err
		}
		t.say("trying again in %s: %v", pause, err)
		time.Sleep(pause)
	}
}

func (t *trial) watchStopped(ctx context.Context, victim *v1.Node) error {
	err := t.await(ctx, victim.Name+" is marked as shut down", func() error {
		switch node, err := t.sameNode(ctx, victim); {
		case err != nil:
			return err
		case ready(node):
			return errors.New("it is still Ready")
		case !hasTaint(node, cloudapi.TaintNodeShutdown):
			return errors.New("it lacks the taint " + cloudapi.TaintNodeShutdown)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return t.hold(ctx, t.observe, victim.Name+" is kept", func() error {
		_, err := t.sameNode(ctx, victim)
		return err
	})
}

func (t *trial) goneNodeIsRemoved(ctx context.Context) error {
	if t.deleteInstance == nil {
		return skip("it needs --victim-node and --delete-instance")
	}
	victim, err := t.liveVictim(ctx)
	if err != nil {
		return err
	}
	t.witnessed = slices.DeleteFunc(t.witnessed, func(node v1.Node) bool { return node.UID == victim.UID })
	if err := t.act(ctx, "--delete-instance", t.deleteInstance, victim); err != nil {
		return err
	}
	return t.await(ctx, "the Node "+victim.Name+" is deleted", func() error {
		switch node, err := t.sameNode(ctx, victim); {
		case breached(err):
			return nil
		case err != nil:
			return err
		case ready(node):
			return errors.New("it is still Ready")
		}
		return errors.New("it is still there, and not Ready")
	})
}
