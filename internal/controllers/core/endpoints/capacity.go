package endpoints

import (
	"slices"

	v1 "k8s.io/api/core/v1"
)

// capacity is the most addresses that one Endpoints object lists.
const capacity = 1000

func count(subsets []v1.EndpointSubset) (ready, unready int) {
	for _, s := range subsets {
		ready, unready = ready+len(s.Addresses), unready+len(s.NotReadyAddresses)
	}
	return ready, unready
}

// truncated cuts all down to the capacity. Ready addresses go first, and the subsets share the
// room by their size. Whatever is listed already stays if it can. Arguments and result are sorted.
func truncated(all, listed []v1.EndpointSubset) []v1.EndpointSubset {
	ready, unready := count(all)
	readyRoom := room{places: min(ready, capacity), applicants: ready}
	unreadyRoom := room{places: capacity - readyRoom.places, applicants: unready}

	// Another manager may have rounded the shares differently, which is no reason to write.
	listedReady, listedUnready := count(listed)
	listedWillDo := listedReady == readyRoom.places && listedUnready == unreadyRoom.places
	near := func(a, b []v1.EndpointAddress) bool { return max(len(a)-len(b), len(b)-len(a)) < len(all) }

	var cut []v1.EndpointSubset
	stillWanted := 0
	for _, subset := range all {
		var old v1.EndpointSubset
		if i := slices.IndexFunc(listed, func(s v1.EndpointSubset) bool { return samePorts(s, subset) }); i >= 0 {
			old = listed[i]
		}
		keptReady, newReady := split(subset.Addresses, old.Addresses)
		keptUnready, newUnready := split(subset.NotReadyAddresses, old.NotReadyAddresses)
		stillWanted += len(keptReady) + len(keptUnready)
		subset.Addresses = readyRoom.admit(slices.Concat(keptReady, newReady))
		subset.NotReadyAddresses = unreadyRoom.admit(slices.Concat(keptUnready, newUnready))
		listedWillDo = listedWillDo && near(subset.Addresses, old.Addresses) && near(subset.NotReadyAddresses, old.NotReadyAddresses)
		if len(subset.Addresses)+len(subset.NotReadyAddresses) > 0 {
			cut = append(cut, subset)
		}
	}
	if listedWillDo && stillWanted == capacity {
		return listed
	}
	return sorted(cut)
}

// room is the places that are left, and the addresses that have yet to ask for one.
type room struct{ places, applicants int }

// admit returns the first addresses, as many as their share, rounded up.
func (r *room) admit(addresses []v1.EndpointAddress) []v1.EndpointAddress {
	if len(addresses) == 0 {
		return nil
	}
	share := (len(addresses)*r.places + r.applicants - 1) / r.applicants
	r.places, r.applicants = r.places-share, r.applicants-len(addresses)
	return addresses[:share]
}

func split(addresses, listed []v1.EndpointAddress) (in, out []v1.EndpointAddress) {
	for _, address := range addresses {
		if _, found := slices.BinarySearchFunc(listed, address, compareAddresses); found {
			in = append(in, address)
		} else {
			out = append(out, address)
		}
	}
	return in, out
}
