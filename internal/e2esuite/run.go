package e2esuite

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"
)

// suite is one run.
type suite struct {
	*options
	client kubernetes.Interface
	out    *printer
	id     string
	began  time.Time
	// witnessed are the Nodes that the run began with, less one that it destroyed.
	witnessed []v1.Node
	// stillStopped is for the clean-up to report, since an interrupted check reports nothing.
	stillStopped error
}

type verdict string

const (
	passed      verdict = "passed"
	failed      verdict = "FAILED"
	skipped     verdict = "skipped"
	interrupted verdict = "interrupted"
)

type result struct {
	check
	verdict verdict
	// message says why, unless the check passed.
	message string
	steps   []string
	took    time.Duration
}

// skip is the error of a check that does not apply.
type skip string

func (s skip) Error() string { return string(s) }

func run(ctx context.Context, o *options, checks []check, out *printer) error {
	s := &suite{options: o, out: out, id: rand.String(runIDLength), began: time.Now()}
	// A report that cannot be written is better known now, and an older one must not pass for this run's.
	if err := s.reportUnfinished("the run did not finish"); err != nil {
		return err
	}
	if err := s.begin(ctx); err != nil {
		return errors.Join(err, s.reportUnfinished(oneLine(err.Error())))
	}
	results := s.tryAll(ctx, checks)
	cleaning := s.cleanUp(context.WithoutCancel(ctx))

	counts := map[verdict]int{}
	for _, r := range results {
		counts[r.verdict]++
	}
	out.summarise(results, cleaning, counts, time.Since(s.began))
	var reportErr error
	if o.junit != "" {
		if reportErr = writeJUnit(o.junit, s, append(results, cleaning)); reportErr != nil {
			out.say("The report is lost: %v", reportErr)
		}
	}
	switch {
	case cleaning.verdict == failed:
		return exitLeftBehind
	case counts[interrupted] > 0:
		return exitInterrupted
	case counts[failed] > 0 || reportErr != nil:
		return exitFailed
	case counts[passed] == 0:
		return errors.New("every check was skipped, so nothing is known")
	}
	return nil
}

// reportUnfinished writes a report that has one error, and no check.
func (s *suite) reportUnfinished(why string) error {
	if s.junit == "" {
		return nil
	}
	if err := writeJUnit(s.junit, s, []result{{check: check{name: "suite/run"}, verdict: interrupted, message: why}}); err != nil {
		return fmt.Errorf("--junit: %w", err)
	}
	return nil
}

func (s *suite) begin(ctx context.Context) error {
	client, host, err := s.connect()
	if err != nil {
		return err
	}
	s.client = client
	if err := s.witness(ctx); err != nil {
		return fmt.Errorf("the cluster at %s: %w", host, err)
	}
	s.out.say("Run %s checks the cluster at %s. If it is killed, clean up with: %s cleanup --kubeconfig FILE %[1]s", s.id, host, programName)
	namespace := &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespaceOf(s.id), Labels: map[string]string{runLabel: s.id}}}
	if _, err := create(ctx, client.CoreV1().Namespaces(), namespace); err != nil {
		return fmt.Errorf("creating the namespace %s: %w", namespace.Name, err)
	}
	return nil
}

func (s *suite) witness(ctx context.Context) (err error) {
	if s.witnessed, err = s.nodes(ctx); err != nil || s.victim == "" {
		return err
	}
	_, err = s.victimNode()
	return err
}

func (s *suite) tryAll(ctx context.Context, checks []check) []result {
	results := make([]result, len(checks))
	var running errgroup.Group
	running.SetLimit(s.parallel)
	for i, c := range checks {
		if c.alone {
			_ = running.Wait() // Outcomes are in the results.
		}
		running.Go(func() error {
			results[i] = s.try(ctx, c, fmt.Sprintf("%d of %d", i+1, len(checks)))
			return nil
		})
	}
	_ = running.Wait()
	return results
}

func (s *suite) try(ctx context.Context, c check, position string) result {
	if ctx.Err() != nil {
		return result{check: c, verdict: interrupted, message: "the run was interrupted before this check"}
	}
	t, began := &trial{suite: s, check: c}, time.Now()
	s.out.say("%s: check %s", c.name, position)
	err := c.run(t, ctx)
	r := result{check: c, verdict: failed, steps: t.steps, took: time.Since(began)}
	_, notApplicable := errors.AsType[skip](err)
	switch {
	case err == nil:
		r.verdict = passed
	case ctx.Err() != nil:
		r.verdict, r.message = interrupted, "the run was interrupted during this check"
	case notApplicable:
		r.verdict, r.message = skipped, err.Error()
	default:
		r.message = oneLine(err.Error())
	}
	s.out.conclude(r)
	// This frees quota for the next check. The run's clean-up repeats it, waits, and reports.
	_, _ = remove(ctx, s.client, s.id, t.labels())
	return r
}

func (s *suite) cleanUp(ctx context.Context) result {
	r := result{verdict: passed, check: check{
		name: "suite/clean-up",
		harm: fmt.Sprintf("The cloud may go on charging for these. Mend the cause, then run: %s cleanup --kubeconfig FILE %s", programName, s.id),
	}}
	began := time.Now()
	if err := errors.Join(s.stillStopped, cleanUp(ctx, s.client, s.id, s.cleanupTimeout, s.out)); err != nil {
		r.verdict, r.message = failed, oneLine(err.Error())
	}
	r.took = time.Since(began)
	return r
}
