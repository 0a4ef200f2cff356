package httpapi

import (
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"
)

// refusalLog tells the operator of wrong secrets. Anyone can send those, so it writes at most one line in each second.
type refusalLog struct{ lastSecond atomic.Int64 }

func (l *refusalLog) log(r *http.Request, principal string) {
	if now := time.Now().Unix(); l.lastSecond.Swap(now) != now {
		slog.Warn("refused a wrong principal or secret", "principal", fmt.Sprintf("%.80s", principal), "from", r.RemoteAddr)
	}
}
