package checker

// Stream names what a client has sent data through.
type Stream string

// The streams.
const (
	// TaskInput is read by the task's own process.
	TaskInput Stream = "input"
	// ExecEcho goes through an exec, and comes back to the client with an exit code.
	ExecEcho Stream = "exec"
)

// checkStreams wants what was heard to be, byte for byte, what was sent. No kill of
// the daemon or the keeper excuses anything here.
func (j *judge) checkStreams(t *task) {
	for _, sent := range t.all(Sent) {
		j.Streams++
		heard, cut := t.of(sent.Stream, Heard), t.of(sent.Stream, Cut)
		during := func(faults ...Fault) bool { return j.during(t.first(Asked), t.events[len(t.events)-1].line, faults...) }
		switch {
		case len(heard) == 1 && heard[0].Text == sent.Text:
		case len(heard) > 1:
			j.broke(Exact, t.name, "had its %s heard %d times", sent.Stream, len(heard))
		case during(Reboot), during(Drain) && (len(heard) == 0 || sent.Stream == ExecEcho):
			j.Excused["stream ended with its task"]++
		case len(heard) == 1:
			j.broke(Exact, t.name, "was sent %s as its %s, but line %d has %s", sent.Text, sent.Stream, heard[0].line, heard[0].Text)
		case len(cut) > 0 && during(FullDisk, NoDescriptors, DamageFile):
			j.Excused["stream failed with an error"]++
		default:
			j.broke(Exact, t.name, "never had the %s of line %d heard: %+v", sent.Stream, sent.line, cut)
		}
	}
}

func (t *task) of(stream Stream, kind Kind) (events []Event) {
	for _, e := range t.all(kind) {
		if e.Stream == stream {
			events = append(events, e)
		}
	}
	return events
}
