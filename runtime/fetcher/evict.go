package fetcher

// Evict removes cached files that no fetch is using, the least recently used
// first, until there is enough room or none is left.
func (f *Fetcher) Evict(enough func() bool) (removed int) {
	for !enough() && f.cache.evictOldest() {
		removed++
	}
	return removed
}

func (c *cache) evictOldest() (found bool) {
	c.mu.Lock()
	if c.idle.Len() == 0 {
		c.mu.Unlock()
		return false
	}
	oldest := c.idle.Front().Value.(*entry)
	c.forget(oldest)
	c.mu.Unlock()
	removeCached(oldest.path)
	return true
}
