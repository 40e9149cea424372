package localcloud

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

const (
	// blockBits gives a cloud 16,256 addresses, and the machine 1,016 blocks.
	blockBits  = 18
	blockSize  = 1 << (32 - blockBits)
	claimTries = 64
)

// Bridge joins the instances of a real cloud. Its presence shows that a network
// namespace is the sandbox, and not the machine's own.
const Bridge = "tropopause0"

// The addresses of a real cloud, which has a network namespace to itself.
var (
	instanceNetwork = netip.MustParsePrefix("10.0.0.0/16")
	bridgeAddress   = instanceNetwork.Addr().Next()
	realBlock       = netip.PrefixFrom(instanceNetwork.Addr(), blockBits)
)

// claimRealBlock first makes sure of the sandbox, so that no folder is created
// for a cloud that cannot run.
func claimRealBlock() (netip.Prefix, io.Closer, error) {
	router, err := openRouter()
	if err != nil {
		return realBlock, nil, err
	}
	defer router.Close()
	claim, err := claimBlock(realBlock)
	if err != nil {
		return realBlock, nil, fmt.Errorf("another local cloud is running in this sandbox; stop it first: %w", err)
	}
	return realBlock, claim, nil
}

// claimAnyBlock picks a block that no running cloud has. It leaves out
// 127.0.0.0/16, where the machine's own services are, and 127.255.0.0/16, which
// ends in the broadcast address.
func claimAnyBlock() (block netip.Prefix, claim io.Closer, err error) {
	for range claimTries {
		address := netip.AddrFrom4([4]byte{127, byte(1 + rand.IntN(254)), byte(rand.IntN(256))})
		block = netip.PrefixFrom(address, blockBits).Masked()
		if claim, err = claimBlock(block); err == nil {
			return block, claim, nil
		}
	}
	return block, nil, fmt.Errorf("finding free loopback addresses for the local cloud: %w", err)
}

// claimBlock holds a name in the abstract socket namespace. Like loopback, that
// is shared by all users of a network namespace, and the name dies with its holder.
func claimBlock(block netip.Prefix) (io.Closer, error) {
	return net.Listen("unix", "@tropopause.dev/local-cloud/"+block.String())
}

// addressPool hands out a block's addresses in turn, so that a released one
// rests for as long as it can.
type addressPool struct {
	block netip.Prefix
	last  netip.Addr
	used  map[netip.Addr]bool
}

func newAddressPool(block netip.Prefix) *addressPool {
	return &addressPool{block: block, last: block.Addr(), used: map[netip.Addr]bool{}}
}

func (p *addressPool) reserve(addresses ...netip.Addr) {
	for _, address := range addresses {
		p.used[address] = true
		if p.last.Less(address) {
			p.last = address
		}
	}
}

func (p *addressPool) allocate() (netip.Addr, error) {
	for range blockSize {
		if p.last = p.last.Next(); !p.block.Contains(p.last) {
			p.last = p.block.Addr()
		}
		// Some tools take these endings for a network or a broadcast.
		if ending := p.last.As4()[3]; ending != 0 && ending != 255 && !p.used[p.last] {
			p.used[p.last] = true
			return p.last, nil
		}
	}
	return netip.Addr{}, cloudapi.Errorf(cloudapi.Exhausted, "every address in %s is taken; terminate an instance or delete a balancer", p.block)
}

func (p *addressPool) release(addresses ...netip.Addr) {
	for _, address := range addresses {
		delete(p.used, address)
	}
}
