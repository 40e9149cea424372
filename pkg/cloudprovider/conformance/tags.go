package conformance

import (
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

func (s *scene) tagger() cloudprovider.InstanceTagger {
	return s.provider.(cloudprovider.InstanceTagger)
}

func (s *scene) tag(node *v1.Node, tags map[string]string) call {
	return call{name: "TagInstance", effect: creates, arguments: []any{node, tags}, do: func(ctx context.Context) (any, error) {
		return nil, s.tagger().TagInstance(ctx, node, tags)
	}}
}

func (s *scene) untag(node *v1.Node, tags map[string]string) call {
	return call{name: "UntagInstance", effect: undoes, arguments: []any{node, tags}, do: func(ctx context.Context) (any, error) {
		return nil, s.tagger().UntagInstance(ctx, node, tags)
	}}
}

func tagStory(s *scene, number int) []call {
	node := s.node(number)
	tags := func() map[string]string { return map[string]string{"team": "storage", "stage": "test"} }
	return []call{s.tag(node, tags()), s.untag(node, tags())}
}

func taggerChecks() capability {
	tale := story(tagStory)
	return capability{"InstanceTagger", offers[cloudprovider.InstanceTagger], slices.Concat([]check{{
		name: "Label",
		harm: "The API server would refuse the label, and each Node would be tagged again and again.",
		run: func(s *scene) {
			if problems := validation.IsQualifiedName(s.tagger().TaggedLabel()); len(problems) > 0 {
				failf("TaggedLabel %q is no label key: %s", s.tagger().TaggedLabel(), problems[0])
			}
		},
	}, {
		name: "OthersTags", needs: []hook{contents},
		harm: "A tag that someone else has since set would be removed, and with it their billing or access rules.",
		run: func(s *scene) {
			s.must(s.tag(s.node(0), map[string]string{"team": "theirs"}))
			s.mustLeave("UntagInstance of a tag that now has another value", func() { s.must(s.untag(s.node(0), map[string]string{"team": "ours"})) })
		},
	}, {
		name: "Deleted", needs: []hook{deleteMachine},
		harm: "The tagging loop would try for ever on each machine that is gone.",
		run: func(s *scene) {
			calls := tale(s, 0)
			s.terminate(0)
			// A cloud that keeps a record of the machine may tag that.
			if _, err := s.try(calls[0]); err != nil && !errors.Is(err, upstream.InstanceNotFound) {
				failf("for a deleted machine, TagInstance returned an error that does not wrap InstanceNotFound: %v", err)
			}
			s.must(calls[1])
		},
	}, tale.arguments(), tale.concurrent("Concurrency", "When many Nodes join together, some would be recorded as tagged without their tags."),
	}, tale.callChecks("A Node would be recorded as tagged, or given up, without its tags."), tale.lifeChecks("tags"))}
}
