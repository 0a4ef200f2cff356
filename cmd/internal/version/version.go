// Package version names the build. Every program prints it for --version.
package version

// Version is set by the Makefile.
var Version = "dev"
