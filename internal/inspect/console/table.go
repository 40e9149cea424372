package console

import (
	"strings"
	"unicode/utf8"
)

// widestColumn keeps one long cell from pushing every row's later ones off the screen.
const widestColumn = 76

// Row is one line of a table.
type Row struct {
	Style Style
	Cells []string
}

// Table writes rows under a header, which may be nil, and then a blank line. With no rows it writes nothing.
func (c *Console) Table(header []string, rows []Row) {
	if len(rows) == 0 {
		return
	} else if header != nil {
		rows = append([]Row{{Heading, header}}, rows...)
	}
	widths := map[int]int{}
	for _, row := range rows {
		for i, cell := range row.Cells {
			if width := utf8.RuneCountInString(Printable(cell)); width <= widestColumn {
				widths[i] = max(widths[i], width)
			}
		}
	}
	var page strings.Builder
	for _, row := range rows {
		var line string
		for i, cell := range row.Cells {
			cell = Printable(cell)
			line += cell + strings.Repeat(" ", max(widths[i]-utf8.RuneCountInString(cell), 0)+2)
		}
		page.WriteString(c.styled(row.Style, strings.TrimRight(line, " ")) + "\n")
	}
	c.write(page.String() + "\n")
}
