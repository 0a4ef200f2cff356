package top

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/clipperhouse/displaywidth"
	"github.com/gdamore/tcell/v3"
	"github.com/gdamore/tcell/v3/color"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/text"
	"tasklet/cmd/taskctl/internal/view"
	"tasklet/server/resources"
)

// headerLines come before the columns' titles.
const headerLines = 4

var (
	plain = tcell.StyleDefault
	bold  = plain.Bold(true)
	faint = plain.Dim(true)
)

// toned is left plain by tcell under NO_COLOR.
func toned(tone text.Tone) tcell.Style {
	if tone == text.Plain {
		return plain
	}
	return plain.Foreground(color.PaletteColor(int(tone)))
}

// span is text in one style. Its text may be anyone's.
type span struct {
	text  string
	style tcell.Style
}

func cut(s string, width int) string { return displaywidth.TruncateString(s, max(width, 0), "") }

// fit pads or cuts text to a width. A negative one aligns it to the right.
func fit(s string, width int) string {
	s = displaywidth.TruncateString(text.Printable(text.Shorten(s, 400)), max(width, -width), "…")
	if width < 0 {
		return strings.Repeat(" ", max(-width-displaywidth.String(s), 0)) + s
	}
	return s + strings.Repeat(" ", max(width-displaywidth.String(s), 0))
}

func (d *dashboard) line(y int, spans ...span) {
	x := 0
	for _, s := range spans {
		shown := text.Printable(s.text)
		d.screen.PutStrStyled(x, y, shown, s.style)
		x += displaywidth.String(shown)
	}
}

func (d *dashboard) draw() {
	d.screen.Clear()
	defer d.screen.Show()
	width, height := d.screen.Size()
	if d.pager != nil {
		d.line(0, span{fit(d.pager.title, width), bold.Reverse(true)})
		for i, line := range d.pager.window(width, max(height-2, 0)) {
			d.line(1+i, span{line, plain})
		}
		d.line(height-1, keyHelp("↑↓", "scroll", "End", "last", "q", "back")...)
		return
	}
	d.drawHeader()
	d.drawTable(width, max(height-headerLines-2, 0))
	d.line(height-1, d.footer()...)
}

type capacity struct{ cpus, bytes float64 }

func scalars(given []*pb.Resource) capacity {
	list, _ := resources.FromProto(given)
	return capacity{list.Get(resources.CPUs).Scalar.Float(), float64(list.Get(resources.Mem).Scalar.Bytes())}
}

func (d *dashboard) drawHeader() {
	node := view.OfNode(d.node)
	state := toned(text.Good)
	if node.Drain != nil {
		state = toned(text.Notable)
	}
	about := "  " + text.Count(len(d.tasks), "task") + "  driver " + node.Driver
	if !node.LimitsEnforced {
		about += ", limits not enforced"
	}
	d.line(0, span{node.Hostname + "  ", bold}, span{node.State(), state}, span{about, plain})
	asked := scalars(d.node.GetUsed())
	for i, m := range []struct {
		meter
		gauge
		asked float64
	}{{cpuMeter, d.cpu, asked.cpus}, {memMeter, d.mem, asked.bytes}} {
		d.line(1+i, span{m.title + " ", bold}, m.graph(m.gauge, 24), span{fit(m.used(m.gauge), -7), plain},
			span{" of " + fit(m.show(m.limit), 7) + " requested " + m.show(m.asked), faint})
	}
	if d.pollError != "" {
		d.line(3, span{fmt.Sprintf("These figures are %s old: %s", text.Age(d.takenAt), d.pollError), toned(text.Bad).Bold(true)})
	}
}

// meter says how to show one kind of gauge.
type meter struct {
	title string
	show  func(float64) string
	// floor is the least that fills a graph without a limit.
	floor float64
}

var (
	cpuMeter = meter{"CPU", func(cpus float64) string { return fmt.Sprintf("%.0f%%", 100*cpus) }, 1}
	memMeter = meter{"MEM", briefSize, 64 << 20}
)

// briefSize has at most six characters.
func briefSize(bytes float64) string {
	unit := 0
	for bytes /= 1024; bytes >= 999.5 && unit < 4; bytes /= 1024 {
		unit++
	}
	digits := fmt.Sprintf("%.0f", bytes)
	if bytes < 99.95 {
		digits = strings.TrimSuffix(fmt.Sprintf("%.1f", bytes), ".0")
	}
	return digits + string("KMGTP"[unit]) + "i"
}

func (m meter) used(g gauge) string {
	if len(g.past) == 0 {
		return "-"
	}
	return m.show(g.now())
}

func pressure(g gauge) text.Tone {
	switch {
	case g.limit > 0 && g.now() >= 0.9*g.limit:
		return text.Bad
	case g.limit > 0 && g.now() >= 0.7*g.limit:
		return text.Notable
	default:
		return text.Good
	}
}

// graph has the newest on the right, and is full at the limit.
func (m meter) graph(g gauge, width int) span {
	bars := []rune("▁▂▃▄▅▆▇█")
	past := g.past[max(len(g.past)-width, 0):]
	full := cmp.Or(g.limit, slices.Max(append([]float64{m.floor}, past...)))
	var out strings.Builder
	for _, value := range past {
		out.WriteRune(bars[min(int(value/full*float64(len(bars))), len(bars)-1)])
	}
	return span{fit(out.String(), -width), toned(pressure(g))}
}

func keyHelp(keysAndWords ...string) (spans []span) {
	for pair := range slices.Chunk(keysAndWords, 2) {
		spans = append(spans, span{pair[0], bold}, span{" " + pair[1] + "  ", faint})
	}
	return spans
}

func (d *dashboard) footer() []span {
	switch {
	case d.pendingKill != nil:
		name := text.Shorten(d.pendingKill.name, 50)
		if d.pendingKill.isParent {
			name += " and its " + d.pendingKill.about
		}
		return []span{{"Kill " + name + "? y/n", toned(text.Bad).Bold(true)}}
	case d.typing:
		return append([]span{{"Filter: ", bold}, {d.Filter, plain}, {" ", plain.Reverse(true)}, {"  ", plain}}, keyHelp("Enter", "keep", "Esc", "clear")...)
	case d.notice != "":
		return []span{{d.notice, bold}}
	}
	filter := "filter"
	if d.Filter != "" {
		filter += ": " + d.Filter
	}
	return keyHelp("↑↓", "select", "l", "logs", "d", "describe", "k", "kill", "s", "sort", "r", "reverse", "/", filter, "q", "quit")
}
