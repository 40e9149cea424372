package awstest

import "slices"

type handler func(*request) reply

// step answers a request, usually by way of next.
type step func(r *request, next handler) reply

// layer adds one subject's behaviour. It maps actions, or everyAction, to steps.
type layer map[string]step

const everyAction = "*"

// model is the behaviour that is added to moto's.
type model struct {
	serve handler

	pager   *pager
	lag     *lag
	groups  *groups
	routes  *routes
	volumes *volumes
}

func newModel(forward handler) *model {
	moto := func(r *request) reply {
		answer := forward(r)
		if answer.ok() {
			answer.document = parse(answer.raw)
		}
		return answer
	}
	fleet := fleet{}
	network := newNetwork(moto)
	m := &model{
		serve:   moto,
		pager:   &pager{rest: map[string][]*element{}},
		lag:     &lag{},
		groups:  &groups{moto: moto, holds: map[string]int{}},
		routes:  &routes{moto: moto, fleet: fleet, quota: defaultRouteQuota},
		volumes: &volumes{moto: moto, fleet: fleet, limit: defaultAttachLimit, tokens: map[string]creation{}},
	}
	// A request passes through these from first to last.
	layers := []layer{
		{everyAction: checkLimits},
		{everyAction: m.pager.page},
		{everyAction: m.lag.hide},
		m.groups.layer(),
		m.routes.layer(),
		m.volumes.layer(),
		{"ec2:DescribeSubnets": after(mendRangeStates)},
		newClassic(moto).layer(),
		network.balancerLayer(),
		network.listenerLayer(),
		network.targetGroupLayer(),
		fleet.interfaceLayer(),
		fleet.layer(),
		{everyAction: m.lag.note},
	}
	for _, l := range slices.Backward(layers) {
		m.serve = l.before(m.serve)
	}
	return m
}

func (l layer) before(next handler) handler {
	return func(r *request) reply {
		for _, action := range []string{r.Action, everyAction} {
			if step, ok := l[action]; ok {
				return step(r, next)
			}
		}
		return next(r)
	}
}

// after makes a step that sees, and may edit, the result of a call that succeeded.
func after(see func(r *request, result *element)) step {
	return func(r *request, next handler) reply {
		answer := next(r)
		if answer.ok() {
			see(r, answer.result())
		}
		return answer
	}
}

// creation is a create that may be repeated.
type creation struct{ id, settings string }
