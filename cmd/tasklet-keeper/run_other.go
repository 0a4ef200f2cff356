//go:build !linux

package main

import "errors"

func run() error { return errors.New("only Linux has a backend") }
