package top

import (
	"cmp"
	"context"
	"math"

	"github.com/gdamore/tcell/v3"

	pb "tasklet/api/tasklet/v1"
)

// keyName is a character, or a name such as "Enter" or "Ctrl+C".
func keyName(event *tcell.EventKey) string {
	switch {
	case event.Key() == tcell.KeyCtrlC || event.Str() == "c" && event.Modifiers()&tcell.ModCtrl != 0:
		return "Ctrl+C"
	case event.Key() == tcell.KeyRune && event.Modifiers()&(tcell.ModCtrl|tcell.ModAlt) == 0:
		return event.Str()
	default:
		return event.Name()
	}
}

// steps is how far a key moves.
func (d *dashboard) steps(key string) int {
	_, height := d.screen.Size()
	page := max(height-headerLines-2, 1)
	return map[string]int{"Up": -1, "Down": 1, "PgUp": -page, "PgDn": page, "Home": -math.MaxInt32, "End": math.MaxInt32}[key]
}

// press returns false to quit.
func (d *dashboard) press(ctx context.Context, key string) bool {
	d.notice = ""
	switch {
	case key == "Ctrl+C":
		return false
	case d.pendingKill != nil:
		if key == "y" || key == "Y" {
			go d.kill(ctx, d.pendingKill.name, refsOf(*d.pendingKill))
		}
		d.pendingKill = nil
	case d.pager != nil && (key == "q" || key == "Esc" || key == "Left"):
		d.pager.close()
		d.pager = nil
	case d.pager != nil:
		d.pager.move(d.steps(key))
	case d.typing:
		d.typeFilter(key)
	case key == "q":
		return false
	default:
		d.command(ctx, key)
	}
	return true
}

func (d *dashboard) typeFilter(key string) {
	switch letters := []rune(d.Filter); {
	case key == "Enter":
		d.typing = false
	case key == "Esc":
		d.typing = false
		d.Filter = ""
	case key == "Backspace" || key == "Backspace2":
		d.Filter = string(letters[:max(len(letters)-1, 0)])
	case len([]rune(key)) == 1:
		d.Filter += key
	}
	d.rearrange()
}

func (d *dashboard) command(ctx context.Context, key string) {
	switch key {
	case "/":
		d.typing = true
	case "Esc":
		d.Filter = ""
	case "s":
		d.order = (d.order + 1) % len(orders)
	case "r":
		d.reversed = !d.reversed
	}
	if len(d.rows) > 0 {
		switch selected := d.rows[d.cursor]; key {
		case "l", "Enter":
			d.pager = d.openLogs(ctx, selected)
		case "d":
			d.pager = d.openDescription(ctx, selected)
		case "k":
			d.pendingKill = &selected
			d.following = selected.key
		}
		if steps := d.steps(key); steps != 0 {
			d.following = d.rows[max(min(d.cursor+steps, len(d.rows)-1), 0)].key
		}
	}
	d.rearrange()
}

// refsOf names incarnations, so that nothing started later under an ID is taken for it.
func refsOf(r row) []*pb.TaskRef {
	refs := make([]*pb.TaskRef, len(r.tasks))
	for i, w := range r.tasks {
		refs[i] = w.ref
	}
	return refs
}

func (d *dashboard) kill(ctx context.Context, name string, refs []*pb.TaskRef) {
	// The client would wait minutes for a daemon that is away, and a kill that landed so late
	// would be a surprise.
	bounded, cancel := context.WithTimeout(ctx, 4*pollTimeout)
	defer cancel()
	var failure error
	for _, ref := range refs {
		_, err := d.client.KillTask(bounded, &pb.KillTaskRequest{Task: ref})
		failure = cmp.Or(failure, err)
	}
	d.send(ctx, func() {
		d.notice = name + " was asked to stop"
		if failure != nil {
			d.notice = "cannot kill " + name + ": " + d.Explain(failure)
		}
	})
}
