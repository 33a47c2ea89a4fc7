package main

import (
	"errors"
	"strings"
)

// bindFlag collects each --bind NAME=DIR.
type bindFlag struct{ folders *map[string]string }

func (bindFlag) String() string { return "" }
func (bindFlag) Type() string   { return "NAME=DIR" }

func (b bindFlag) Set(text string) error {
	name, dir, _ := strings.Cut(text, "=")
	if name == "" || dir == "" {
		return errors.New("write it like workspace=DIR")
	}
	if _, twice := (*b.folders)[name]; twice {
		return errors.New("that mount is bound already")
	}
	if *b.folders == nil {
		*b.folders = map[string]string{}
	}
	(*b.folders)[name] = dir
	return nil
}
