//go:build !linux

package logs

import "os"

// punchHole does nothing, since only the keeper of Linux writes times.
func punchHole(*os.File, int64, int64) {}
