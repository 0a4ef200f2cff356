package datadisk

import (
	"log/slog"
	"slices"
	"time"

	"tasklet/runtime/disk"
)

// canRefill reports whether there is room to make up any part of the reserve.
func (g *guard) canRefill(space disk.Space) bool {
	return slices.ContainsFunc(disk.Resources, func(r disk.Resource) bool { return g.canRefillWith(space, r) })
}

// canRefillWith leaves as much again free, so that the reserve is not spent as soon as it is taken.
func (g *guard) canRefillWith(space disk.Space, r disk.Resource) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	wanted := space.Margins(r).Reserve
	// The size of some file systems wavers, and with it what is wanted.
	missing := wanted - g.held[r]
	return missing > wanted/8 && r.Of(space.Free) >= missing+wanted && time.Now().After(g.noRefillUntil)
}

// refillReserve makes the reserve whole if there is room. The caller must hold the turn.
func (g *guard) refillReserve() {
	space, err := g.config.Disk.Space(g.config.DataDir)
	for _, r := range disk.Resources {
		g.recount(r)
		if err == nil && g.canRefillWith(space, r) {
			g.resize(r, space.Margins(r).Reserve)
		}
	}
}

// spendReserve gives out a third of the reserve if writes are about to fail. The
// rest stays for later, in case this too goes to whatever fills the disk. The caller must hold the turn.
func (g *guard) spendReserve(r disk.Resource) {
	if space, err := g.config.Disk.Space(g.config.DataDir); err == nil && space.Exhausted(r) {
		third := (space.Margins(r).Reserve + 2) / 3
		g.resize(r, max(g.reserve.Held(r)-third, 0))
	}
}

func (g *guard) resize(r disk.Resource, amount int64) {
	const retryPause = time.Minute
	err := g.reserve.Resize(r, amount)
	g.recount(r)
	if err != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.noRefillUntil.IsZero() { // a file system that cannot set blocks aside never will
			slog.Warn("cannot resize the disk's reserve", "of", r, "error", err)
		}
		g.noRefillUntil = time.Now().Add(retryPause)
	}
}

func (g *guard) recount(r disk.Resource) {
	held := g.reserve.Held(r)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.held[r] = held
}
