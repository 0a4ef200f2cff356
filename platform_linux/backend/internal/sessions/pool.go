//go:build linux

package sessions

import (
	"slices"
	"sync"
	"time"

	"tasklet/platform_linux/protocol/sessionapi"
	"tasklet/runtime"
)

const (
	maxIdleHelpers = 4
	// idleTimeout is longer than the kubelet's usual period between two probes.
	idleTimeout = 15 * time.Second
)

// Pool has the helpers that wait for another command. To start a helper costs
// about as much as all the rest of an exec probe.
type Pool struct {
	// Program is the keeper's.
	Program string

	mu   sync.Mutex
	idle []*idleHelper
}

type idleHelper struct {
	helper
	expiry *time.Timer
}

// begin gives a plan to an idle helper, or to a new one.
func (p *Pool) begin(plan sessionapi.Plan) (helper, error) {
	for plan.Reusable {
		h, found := p.take()
		if !found {
			break
		}
		if h.begin(plan) == nil {
			return h, nil
		}
		_ = h.Close() // It has been killed meanwhile.
	}
	h, err := startHelper(p.Program, nil, nil)
	if err != nil {
		return h, err
	}
	if err := h.begin(plan); err != nil {
		_ = h.Close()
		return h, err
	}
	return h, nil
}

// take gives the helper that was used last, so that those that are not needed expire.
func (p *Pool) take() (h helper, found bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return h, false
	}
	last := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	last.expiry.Stop()
	return last.helper, true
}

// giveBack ends a helper's session, and keeps the helper if it offers to serve again.
func (p *Pool) giveBack(h helper) {
	_ = h.Send(runtime.SessionMessage{Kind: runtime.SessionLeave})
	answer, err := h.Receive()

	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil || answer.Kind != sessionapi.Idle || len(p.idle) == maxIdleHelpers {
		_ = h.Close()
		return
	}
	kept := &idleHelper{helper: h}
	kept.expiry = time.AfterFunc(idleTimeout, func() { p.expire(kept) })
	p.idle = append(p.idle, kept)
}

// expire makes a helper exit, unless it has just been taken.
func (p *Pool) expire(h *idleHelper) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.idle, h); i >= 0 {
		p.idle = slices.Delete(p.idle, i, i+1)
		_ = h.Close()
	}
}
