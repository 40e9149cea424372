package machines

import "github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"

// These are the few fields that are read. Nothing here is written back, and the SDK's
// models parse a reply once more for each level of nesting, which tells on long lists.

type reference struct{ ID arm.ID }

// vmModel fits a VM and a uniform set's instance.
type vmModel struct {
	Location   string
	Zones      []string
	SKU        struct{ Name string }
	Properties struct {
		HardwareProfile struct{ VMSize string }
		OSProfile       struct{ ComputerName string }
		NetworkProfile  struct {
			NetworkInterfaces []struct {
				ID         arm.ID
				Properties struct{ Primary bool }
			}
		}
		VirtualMachineScaleSet, AvailabilitySet reference
		InstanceView                            *viewModel
	}
}

type viewModel struct {
	ComputerName        string
	PlatformFaultDomain *int
	Statuses            []struct{ Code string }
}

type setModel struct {
	Tags       arm.Tags
	Properties struct {
		OrchestrationMode     string
		VirtualMachineProfile struct {
			OSProfile struct{ ComputerNamePrefix string }
		}
	}
}

type nicModel struct {
	Properties struct {
		Primary          bool
		IPConfigurations []struct {
			Properties struct {
				Primary          bool
				PrivateIPAddress string
				PublicIPAddress  reference
			}
		}
	}
}

type publicIPModel struct {
	Properties struct{ IPAddress string }
}
