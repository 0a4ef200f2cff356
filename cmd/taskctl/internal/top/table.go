package top

import (
	"fmt"
	"slices"
	"strings"

	"github.com/clipperhouse/displaywidth"

	"tasklet/cmd/taskctl/internal/text"
)

type column struct {
	title string
	// width is as for fit. The column is shown on a screen of at least needs.
	width, needs int
	cell         func(row) span
}

func (m meter) columns(of func(row) gauge, graph int) []column {
	return []column{
		{m.title, -6, 0, func(r row) span { return span{m.used(of(r)), plain} }},
		{"LIMIT", -6, 0, func(r row) span {
			if of(r).limit == 0 {
				return span{"-", faint}
			}
			return span{m.show(of(r).limit), faint}
		}},
		{"", graph, 72, func(r row) span { return m.graph(of(r), graph) }},
	}
}

func (d *dashboard) columns(width int) []column {
	names := 8
	for _, r := range d.rows {
		names = max(names, displaywidth.String(r.branch+text.Printable(r.name)))
	}
	graph := min(width/10, 20)
	all := slices.Concat([]column{
		{"ID", min(names, max(width/5+4, 8)), 0, func(r row) span { return span{r.branch + r.name, plain.Bold(r.isParent)} }},
		{"FRAMEWORK", 10, 110, func(r row) span { return span{r.framework, plain} }},
		{"STATE", 11, 0, func(r row) span { return span{r.state, toned(r.tone)} }},
	}, cpuMeter.columns(func(r row) gauge { return r.cpu }, graph), memMeter.columns(func(r row) gauge { return r.mem }, graph), []column{
		{"PIDS", -5, 100, func(r row) span { return span{fmt.Sprint(r.processes), plain} }},
		{"AGE", -4, 0, func(r row) span { return span{text.Age(r.created), plain} }},
	})
	all = slices.DeleteFunc(all, func(c column) bool { return width < c.needs })
	for _, c := range all {
		width -= max(c.width, -c.width) + 1
	}
	if width >= len("COMMAND") {
		all = append(all, column{"COMMAND", width, 0, func(r row) span { return span{r.about, faint} }})
	}
	return all
}

func (d *dashboard) drawTable(width, height int) {
	columns := d.columns(width)
	var titles strings.Builder
	for _, c := range columns {
		if strings.EqualFold(c.title, orders[d.order].name) {
			arrow := "▾"
			if d.reversed {
				arrow = "▴"
			}
			c.title += arrow
		}
		titles.WriteString(fit(c.title, c.width) + " ")
	}
	d.line(headerLines, span{titles.String(), bold})
	if len(d.rows) == 0 && d.Filter != "" {
		d.line(headerLines+1, span{"No task matches the filter; Esc clears it.", faint})
	} else if len(d.rows) == 0 {
		d.line(headerLines+1, span{"No task is running; `taskctl run` starts one.", faint})
	}
	d.first = max(min(d.first, d.cursor, len(d.rows)-height), d.cursor-height+1, 0)
	for i := d.first; i < min(d.first+height, len(d.rows)); i++ {
		var spans []span
		for j, c := range columns {
			cell := c.cell(d.rows[i])
			cell.text = fit(cell.text, c.width) + " "
			if i == d.cursor && j == 0 {
				cell.style = cell.style.Reverse(true)
			}
			spans = append(spans, cell)
		}
		d.line(headerLines+1+i-d.first, spans...)
	}
}
