//go:build !linux && !windows

package main

import "errors"

func run() error { return errors.New("only Linux and Windows have a backend") }
