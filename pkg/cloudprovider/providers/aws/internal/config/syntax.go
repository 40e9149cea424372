package config

import (
	"errors"
	"strings"
	"unicode"

	"github.com/tropopause/tropopause/internal/configfile"
)

// blanks may surround any part of a line.
const blanks = " \t"

// section is a header and the entries below it.
type section struct {
	line      int
	name, sub string
	entries   []entry
}

// entry is one key and its value, with quotes and escapes resolved.
type entry struct {
	line      int
	key, text string
	// bare is true if the key has no equals sign.
	bare bool
}

// scanner reads git-config syntax. Unlike the libraries for it, it keeps line numbers,
// goes on after a mistake, and never repeats the text in an error.
type scanner struct {
	lines []string
	// line is the number of the current line, and rest is its unread part.
	line int
	rest string
}

func scan(text string, found *configfile.Findings) []*section {
	s := scanner{lines: strings.Split(text, "\n")}
	var sections []*section
	var current *section
	for s.nextLine() {
		line := s.line
		switch {
		case s.atEnd():
		case s.accept("["):
			var err error
			// The entries of a broken header are read for their syntax alone.
			if current, err = s.header(); err != nil {
				found.Fail(line, "%v", err)
			} else {
				sections = append(sections, current)
			}
		default:
			e, err := s.entry()
			switch {
			case err != nil:
				found.Fail(line, "%s%v", knownPrefix(e.key), err)
			case current == nil:
				found.Fail(line, "%sa key must be in a section; put [Global] on a line above it", knownPrefix(e.key))
			default:
				current.entries = append(current.entries, e)
			}
		}
	}
	return sections
}

func (s *scanner) nextLine() bool {
	if s.line == len(s.lines) {
		return false
	}
	s.rest = s.lines[s.line]
	s.line++
	return true
}

// atEnd reports whether nothing but a comment is left of the line.
func (s *scanner) atEnd() bool {
	s.rest = strings.TrimLeft(s.rest, blanks)
	return s.rest == "" || s.rest[0] == '#' || s.rest[0] == ';'
}

func (s *scanner) accept(token string) (ok bool) {
	s.rest, ok = strings.CutPrefix(strings.TrimLeft(s.rest, blanks), token)
	return ok
}

func (s *scanner) take() byte {
	c := s.rest[0]
	s.rest = s.rest[1:]
	return c
}

func (s *scanner) name() string {
	s.rest = strings.TrimLeft(s.rest, blanks)
	end := len(s.rest)
	for i, r := range s.rest {
		if continues := i > 0 && (unicode.IsDigit(r) || r == '-'); !continues && !unicode.IsLetter(r) {
			end = i
			break
		}
	}
	name := s.rest[:end]
	s.rest = s.rest[end:]
	return name
}

func (s *scanner) header() (*section, error) {
	h := &section{line: s.line, name: s.name()}
	ok := h.name != ""
	if ok && s.accept(`"`) {
		h.sub, ok = s.subsection()
	}
	if !ok || !s.accept("]") || !s.atEnd() {
		return h, errors.New(`malformed section header; write [Global] or [ServiceOverride "name"] on a line of its own`)
	}
	return h, nil
}

func (s *scanner) subsection() (string, bool) {
	var name []byte
	for s.rest != "" {
		c := s.take()
		if c == '"' {
			return string(name), len(name) > 0
		}
		if c == '\\' {
			if s.rest == "" || s.rest[0] != '"' && s.rest[0] != '\\' {
				break
			}
			c = s.take()
		}
		name = append(name, c)
	}
	return "", false
}

func (s *scanner) entry() (e entry, err error) {
	e = entry{line: s.line, key: s.name()}
	switch {
	case e.key != "" && s.atEnd():
		e.bare = true
	case e.key != "" && s.accept("="):
		e.text, err = s.value()
	default:
		err = errors.New("expected Key = value, where the key has only letters, digits and hyphens; a comment starts with # or ;")
	}
	return e, err
}

func (s *scanner) value() (string, error) {
	var text []byte
	// kept is the length of the text without its unquoted blanks at the end.
	kept, quoted := 0, false
	for s.rest = strings.TrimLeft(s.rest, blanks); s.rest != ""; {
		c := s.take()
		if !quoted && (c == '#' || c == ';') {
			break
		}
		switch {
		case c == '"':
			quoted = !quoted
		case c == '\\' && !quoted && s.rest == "":
			if !s.nextLine() {
				return "", errors.New("the file ends in a backslash; remove it")
			}
		case c == '\\':
			meant, ok := s.escape(quoted)
			if !ok {
				return "", errors.New(`stray backslash; put the value in double quotes, where \\, \", \n and \t are allowed`)
			}
			text = append(text, meant)
		default:
			text = append(text, c)
		}
		if quoted || c != ' ' && c != '\t' {
			kept = len(text)
		}
	}
	if quoted {
		return "", errors.New("a double quote is not closed; close it on the same line")
	}
	return string(text[:kept]), nil
}

// escape reads what follows a backslash. Outside quotes, only a quote may.
func (s *scanner) escape(quoted bool) (byte, bool) {
	if s.rest == "" {
		return 0, false
	}
	switch c := s.take(); c {
	case 'n':
		return '\n', quoted
	case 't':
		return '\t', quoted
	case '\\':
		return c, quoted
	default:
		return c, c == '"'
	}
}
