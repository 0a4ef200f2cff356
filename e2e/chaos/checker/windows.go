package checker

// These are the exit codes that Windows gives for a forced stop, and for a Ctrl-C that is not handled.
const killedCode, interruptedCode = 137, 0xC000013A

// checkName wants a running task's job to be held by someone, or Windows would take its name and no daemon could find it.
func (j *judge) checkName(t *task) {
	for _, e := range t.all(Holders) {
		j.Names++
		if e.Slots == 0 {
			j.broke(KeepsName, t.name, "ran on line %d, and nobody held its job", e.line)
		}
	}
}

// mayLoseRecord is true on Windows of a task that may not have been running while both daemon and keeper were dead.
// One that was seen to hold its job then, and did not end before the fault was over, must still be known.
func (j *judge) mayLoseRecord(t *task, line int) bool {
	if !j.Windows {
		return false
	}
	for _, s := range j.spans {
		if s.fault != KillBoth || s.from > line || s.to < t.first(Asked) {
			continue
		}
		if t.first(Ran) > s.from || t.first(Ending, Kill) < s.to {
			return true
		}
	}
	return false
}

// mayLoseLaunch is true on Windows of a task whose keeper was killed before it had confirmed the launch.
func (j *judge) mayLoseLaunch(t *task, end Event) bool {
	return j.Windows && !t.wasRunning() && j.during(t.first(Asked), end.line, KillKeeper, KillBoth)
}
