package awstest

import (
	"fmt"
	"slices"
)

const checkParameter = "SourceDestCheck.Value"

// interfaceLayer makes an instance's source/destination check one with its primary
// interface's, and adds the filter attachment.status.
func (f fleet) interfaceLayer() layer {
	return layer{
		"ec2:ModifyInstanceAttribute":         f.modifyInstance,
		"ec2:ModifyNetworkInterfaceAttribute": f.modifyInterface,
		"ec2:DescribeNetworkInterfaces":       describeInterfaces,
	}
}

func severalInterfaces(r *request) reply {
	return r.fail("InvalidInstanceID", "The instance %s has several interfaces: name one of them.", r.get("InstanceId"))
}

func (f fleet) modifyInstance(r *request, next handler) reply {
	m := f[r.get("InstanceId")]
	if m == nil || !r.Params.Has(checkParameter) {
		return next(r)
	}
	if len(m.interfaces) > 1 {
		return severalInterfaces(r)
	}
	next(r.another("ec2:ModifyNetworkInterfaceAttribute", "NetworkInterfaceId", m.primary, checkParameter, r.get(checkParameter)))
	return next(r)
}

func (f fleet) modifyInterface(r *request, next handler) reply {
	for id, m := range f {
		if m.primary == r.get("NetworkInterfaceId") && r.Params.Has(checkParameter) {
			next(r.another("ec2:ModifyInstanceAttribute", "InstanceId", id, checkParameter, r.get(checkParameter)))
		}
	}
	return next(r)
}

func describeInterfaces(r *request, next handler) reply {
	asked := r.clone()
	r.drop("Filter.")
	var statuses []string
	kept := 0
	for i, name := range asked.list("Filter.%d.Name") {
		values := asked.list(fmt.Sprintf("Filter.%d.Value.%%d", i+1))
		if name == "attachment.status" {
			statuses = values
			continue
		}
		kept++
		r.Params.Set(fmt.Sprintf("Filter.%d.Name", kept), name)
		r.setList(fmt.Sprintf("Filter.%d.Value.%%d", kept), values)
	}
	answer := next(r)
	answer.result().find("networkInterfaceSet").prune(func(nic *element) bool {
		return statuses != nil && !slices.Contains(statuses, nic.text("attachment", "status"))
	})
	return answer
}
