package coalesce

import (
	"context"
	"reflect"
	"testing"
	"testing/synctest"
	"time"
)

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func answerTo(t *testing.T, m *Merger[string, string], question string) string {
	answer, err := m.Ask(t.Context(), question)
	if err != nil {
		t.Error(err)
	}
	return answer
}

func TestACallerThatLeavesFailsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		started, finish := make(chan context.Context), make(chan struct{})
		m := &Merger[string, []string]{Serve: func(ctx context.Context, questions []string) ([]string, error) {
			started <- ctx
			select {
			case <-finish:
			case <-ctx.Done():
			}
			return questions, ctx.Err()
		}}
		ask := func(question string) (leave func(), answer chan []string) {
			ctx, cancel := context.WithCancel(t.Context())
			answer = make(chan []string, 1)
			go func() {
				got, err := m.Ask(ctx, question)
				if err != nil {
					got = []string{err.Error()}
				}
				answer <- got
			}()
			return func() { cancel(); <-answer }, answer
		}
		leaveAlone, _ := ask("alone")
		lone := <-started
		leaveLate, _ := ask("late")
		synctest.Wait()
		leaveEarly, _ := ask("early")
		_, answer := ask("stays")
		synctest.Wait()
		leaveEarly()
		leaveAlone()
		if lone.Err() == nil {
			t.Error("a call goes on that nobody waits for")
		}
		<-started
		leaveLate()
		close(finish)
		same(t, "the answer", <-answer, []string{"late", "stays"})
		// The fake clock must let the dispatcher end.
		time.Sleep(2 * linger)
	})
}

func TestALoneLookupDoesNotWaitAndAHungOneHoldsOthersOnlyForATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &Merger[string, string]{Serve: func(ctx context.Context, questions []string) (string, error) {
			if questions[0] == "hang" {
				<-ctx.Done()
			}
			return questions[0], nil
		}}
		began := time.Now()
		for range 3 {
			same(t, "the answer", answerTo(t, m, "now"), "now")
		}
		same(t, "the wait on a fake clock", time.Since(began), 0)
		go func() { _, _ = m.Ask(t.Context(), "hang") }()
		synctest.Wait()
		same(t, "the answer", answerTo(t, m, "next"), "next")
		same(t, "the wait on a fake clock", time.Since(began), patience)
	})
}

func TestSerialRoundsNeverOverlap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &Merger[string, string]{Serial: true, Serve: func(_ context.Context, questions []string) (string, error) {
			if questions[0] == "slow" {
				time.Sleep(3 * patience)
			}
			return questions[0], nil
		}}
		began := time.Now()
		go answerTo(t, m, "slow")
		synctest.Wait()
		same(t, "the answer", answerTo(t, m, "next"), "next")
		same(t, "the wait on a fake clock", time.Since(began), 3*patience)
	})
}
