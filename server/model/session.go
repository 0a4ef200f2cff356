package model

import (
	"math"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
)

// CheckSession validates all of a request but its task and its command.
func CheckSession(req *pb.CreateSessionRequest) error {
	switch resume := req.GetResumeTimeout().AsDuration(); {
	case req.GetKind() == nil:
		return invalid("the session is of no kind; set either exec or input")
	case resume <= 0 || resume > MaxResumeTimeout:
		return invalid("the session's resume_timeout is %v; give one above 0 and up to %v", resume, MaxResumeTimeout)
	case req.GetTimeout() != nil && req.GetExec() == nil:
		return invalid("only an exec can have a timeout; leave it out")
	case req.GetTimeout() != nil && req.GetTimeout().AsDuration() <= 0:
		return invalid("the exec's timeout is %v; give one above 0, or leave it out", req.GetTimeout().AsDuration())
	}
	return CheckID("session", req.GetSessionId())
}

// TerminalSize cuts a size down to what a terminal can have.
func TerminalSize(size *pb.TerminalSize) runtime.TerminalSize {
	return runtime.TerminalSize{Width: uint16(min(size.GetWidth(), math.MaxUint16)), Height: uint16(min(size.GetHeight(), math.MaxUint16))}
}
