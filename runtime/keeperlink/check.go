package keeperlink

import (
	"os/exec"

	"tasklet/runtime/hostreport"
)

// CheckProgram fails c, and is false, if the keeper's program cannot be run.
func CheckProgram(c *hostreport.Check, program string) bool {
	_, err := exec.LookPath(program)
	if err != nil {
		c.Fail("the keeper's program cannot be run: "+err.Error(), "install tasklet-keeper beside taskletd, or set --keeper")
	}
	return err == nil
}
