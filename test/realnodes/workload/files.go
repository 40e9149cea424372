package main

import (
	"bytes"
	"errors"
	"io"
	"os"
	"syscall"
)

// write puts a record, padded with zeros, at the start of a file or a device.
func write(path string, text io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(text, record))
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(append(data, make([]byte, record-len(data))...))
	return errors.Join(err, file.Sync(), file.Close())
}

func read(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data := make([]byte, record)
	_, err = io.ReadFull(file, data)
	return string(bytes.TrimRight(data, "\x00")), err
}

// size is that of a block device, or of the filesystem that holds a file.
func size(path string) (int64, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	if info.Mode()&os.ModeDevice != 0 {
		return file.Seek(0, io.SeekEnd)
	}
	var filesystem syscall.Statfs_t
	err = syscall.Statfs(path, &filesystem)
	return int64(filesystem.Blocks * uint64(filesystem.Bsize)), err
}
