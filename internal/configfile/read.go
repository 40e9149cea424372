// Package configfile is the one place that reads the files users write. It
// accepts them as editors save them, and its errors never repeat a value, since
// any value may be a secret.
package configfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

const maxBytes = 1 << 20

// Read returns a file's text as ReadFrom does. Its errors name the file.
func Read(path string) ([]byte, error) {
	text, err := readFile(path)
	if err != nil {
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return ReadFrom(file)
}

// ReadFrom reads at most 1 MiB of UTF-8 or UTF-16, and returns it as UTF-8 with
// no byte order mark and with lines that end in LF.
func ReadFrom(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxBytes {
		return nil, errors.New("the file is larger than the limit of 1 MiB")
	}
	if order, ok := utf16Order(data); ok {
		if len(data)%2 != 0 {
			return nil, errors.New("the file is damaged UTF-16; save it as UTF-8")
		}
		if data, err = unicode.UTF16(order, unicode.IgnoreBOM).NewDecoder().Bytes(data); err != nil {
			return nil, fmt.Errorf("reading UTF-16: %w", err)
		}
	}
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))

	text := make([]byte, 0, len(data))
	number := 0
	for line := range bytes.Lines(data) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d: not UTF-8 or UTF-16 text; save the file as UTF-8", number)
		}
		// Joining files leaves marks at the start of later lines too.
		text = append(text, bytes.TrimLeft(line, "\ufeff")...)
	}
	return text, nil
}

// utf16Order recognises UTF-16 by its mark, or by the zero byte in a first
// character that is ASCII.
func utf16Order(data []byte) (unicode.Endianness, bool) {
	switch {
	case len(data) < 2:
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		return unicode.LittleEndian, true
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		return unicode.BigEndian, true
	}
	return unicode.BigEndian, false
}
