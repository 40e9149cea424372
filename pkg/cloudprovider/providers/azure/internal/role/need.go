package role

// Need is one action of an Azure role that a part of the provider uses.
type Need struct {
	// Action is the name in a role definition, such as "Microsoft.Network/loadBalancers/read".
	Action string
	// When is the condition under which the action is used. It is empty if there is none.
	When string
	// Without says what is lost if the action is denied. It is empty if the action is required.
	Without string
}
