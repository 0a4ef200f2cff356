package httpcall

import (
	"container/list"
	"net"
	"net/http"
	"sync"
)

// connections bounds those that are open. An idle one is never closed for its age, since Mesos
// closes none and its clients count on that: they send a call on the old connection, and lose it.
// Only when there is no room for a new one is the connection that has been idle longest closed.
type connections struct {
	limit int

	mu sync.Mutex
	// open has each connection's place in idle, or nil if it is in use.
	open map[net.Conn]*list.Element
	idle list.List
}

func newConnections(limit int) *connections {
	return &connections{limit: limit, open: map[net.Conn]*list.Element{}}
}

// change is the server's ConnState.
func (c *connections) change(conn net.Conn, state http.ConnState) {
	if limited, ok := conn.(*headConn); ok && state == http.StateIdle {
		limited.head = head{}
	}
	if surplus := c.note(conn, state); surplus == conn {
		_ = conn.Close()
	} else if surplus != nil {
		// Closing TLS that is in use writes to the client, which must not hold up the listener.
		go surplus.Close()
	}
}

// note returns a connection for which there is no room, or nil.
func (c *connections) note(conn net.Conn, state http.ConnState) (surplus net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	place, counted := c.open[conn]
	if place != nil {
		c.idle.Remove(place)
	}
	switch {
	case state == http.StateNew && len(c.open) < c.limit:
		c.open[conn] = nil
	case state == http.StateNew && c.idle.Len() == 0:
		return conn
	case state == http.StateNew:
		surplus = c.idle.Remove(c.idle.Front()).(net.Conn)
		delete(c.open, surplus)
		c.open[conn] = nil
	case !counted: // It is being closed.
	case state == http.StateIdle:
		c.open[conn] = c.idle.PushBack(conn)
	case state == http.StateActive:
		c.open[conn] = nil
	default:
		delete(c.open, conn)
	}
	return surplus
}
