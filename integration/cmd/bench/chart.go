package main

import (
	"bytes"
	"fmt"
	"html"
	"slices"
)

// panel is one measurement in the chart.
type panel struct {
	title string
	table table
}

// The chart's geometry, in pixels.
const (
	chartWidth = 720
	barLeft    = 140
	barWidth   = 440
	lineHeight = 22
)

// chart draws each panel as bars from zero, on a scale of its own.
func chart(panels []panel) []byte {
	var body bytes.Buffer
	y := 0
	for _, p := range panels {
		y += lineHeight * 3 / 2
		fmt.Fprintf(&body, "<text x='12' y='%d' font-weight='bold'>%s</text>\n", y, html.EscapeString(p.title))
		rows := slices.DeleteFunc(slices.Clone(p.table), func(r row) bool { return r.unit == times })
		longest := 0.0
		for _, r := range rows {
			longest = max(longest, r.value)
		}
		for _, r := range rows {
			y += lineHeight
			colour, length := "#adb5bd", int(r.value/longest*barWidth)
			if r.what == "postern" {
				colour = "#1c64c8"
			}
			fmt.Fprintf(&body, "<text x='%d' y='%d' text-anchor='end'>%s</text>", barLeft-8, y, html.EscapeString(r.what))
			fmt.Fprintf(&body, "<rect x='%d' y='%d' width='%d' height='15' fill='%s'/>", barLeft, y-12, length, colour)
			fmt.Fprintf(&body, "<text x='%d' y='%d'>%.1f %s</text>\n", barLeft+length+6, y, r.value, r.unit)
		}
	}
	return fmt.Appendf(nil, "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' font-family='sans-serif' font-size='13'>\n"+
		"<rect width='100%%' height='100%%' fill='white'/>\n%s</svg>\n", chartWidth, y+lineHeight, &body)
}
